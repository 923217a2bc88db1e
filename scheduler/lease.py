"""Leases tasks to a host.

Tasks are chosen outside a transaction, then taken inside one if they are still leasable, so a task
has one holder. Attempt ids follow from the call's lease id. That is how a call that is repeated,
because its reply or the outcome of its commit was lost, finds the attempts that it already opened.
"""

import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice, takewhile
from typing import NamedTuple

from scheduler import fleet
from scheduler.backlog import Backlog, TaskQueue
from scheduler.errors import UnavailableError
from scheduler.events import timeout_seconds
from scheduler.lifecycle import Lifecycle
from scheduler.lookup import CommandView
from scheduler.records.attempts import Attempt
from scheduler.records.fleet import Host, Offer, host_key
from scheduler.records.requests import Command, Request
from scheduler.records.tasks import Task
from scheduler.rules import turns
from scheduler.rules.matching import Pool
from scheduler.service import Service
from scheduler.store import Ref, Transaction
from scheduler.waiting import Poll

_SEARCH_SECONDS = 5
_CONNECTION_CHECK_SECONDS = 1
_TASKS_PER_COMMIT = 50
_ATTEMPT_IDS = uuid.UUID("0b6f5d0e-6f0c-4c59-9d0b-5a1f0c8e7d42")


class Lease(NamedTuple):
    attempt: Attempt
    command: CommandView


class Reply(NamedTuple):
    leases: list[Lease]
    retry_after_seconds: float | None = None


class _Choice(NamedTuple):
    task: Task
    serials: list[str]


_Opened = tuple[Attempt, Command]


def lease(
    service: Service,
    offer: Offer,
    is_connected: Callable[[], bool] = lambda: True,
    readmit: Callable[[], object] = lambda: None,
) -> Reply:
    """Leases what fits. With `wait_seconds`, holds the call until something does.

    `readmit` raises if the caller has lost the right to lease while it waited.
    """
    with service.polls.hold(offer) as poll:
        opened = _Call(service, offer).run(is_sign_of_life=True)
        if opened is None and poll:
            opened = _wait(service, poll, is_connected, readmit)
    leases = [
        Lease(attempt, CommandView(command, service.plans.get(command.request_id)))
        for attempt, command in opened or ()
    ]
    cut_short = offer.wait_seconds and not leases and (poll is None or poll.ended)
    return Reply(leases, service.settings.retry_after_seconds if cut_short else None)


def _wait(
    service: Service, poll: Poll, is_connected: Callable[[], bool], readmit: Callable[[], object]
) -> list[_Opened] | None:
    # The call was a sign of life when it arrived, so it must end before the host would time out.
    longest_seconds = fleet.timeout_seconds(service.settings, poll.offer.from_worker) / 2
    give_up_at = time.monotonic() + min(poll.offer.wait_seconds, longest_seconds)
    while not poll.ended and (seconds_left := give_up_at - time.monotonic()) > 0:
        woken = poll.signal.wait(min(seconds_left, _CONNECTION_CHECK_SECONDS))
        if poll.ended or not is_connected():
            break
        if woken:
            readmit()
            service.polls.begin_scan(poll)
            opened = _Call(service, poll.offer).run(is_sign_of_life=False)
            service.polls.end_scan(poll, {attempt.task_key for attempt, _ in opened or ()})
            if opened is not None:
                return opened
    return None


class _Call:
    """One look at the queues on behalf of an offer."""

    def __init__(self, service: Service, offer: Offer) -> None:
        self._service = service
        self._offer = offer
        self._backlog = Backlog(service.store)
        self._opened: list[_Opened] = []
        self._recent_users: list[str] = []

    def run(self, *, is_sign_of_life: bool) -> list[_Opened] | None:
        """The live attempts of this lease id, or None if it has never opened any."""
        service, offer = self._service, self._offer
        queues = offer.cluster, frozenset(device.run_target for device in offer.device_infos)
        # Hosts with the same queues would choose the same tasks, and all but one would have to
        # choose again. Taking turns only saves that work; the transaction is what is safe.
        with service.turnstiles[hash(queues) % len(service.turnstiles)]:
            host, first_attempt = service.store.fetch(
                [(Host, host_key(offer.hostname)), (Attempt, self._attempt_id(0))]
            )
            self._recent_users = host.recent_users if isinstance(host, Host) else []
            repeated = first_attempt is not None or not self._take_all()
        if is_sign_of_life and not self._opened:
            service.transact(lambda tx: tx.put(self._seen_host(tx)))
        return self._opened_earlier() if repeated else self._opened or None

    def _take_all(self) -> bool:
        """False if this lease id turns out to have been served already."""
        give_up_at = self._service.clock() + _SEARCH_SECONDS
        while choices := list(islice(self._choose(give_up_at), _TASKS_PER_COMMIT)):
            try:
                opened = self._service.transact(partial(self._take, choices))
            except UnavailableError:
                if self._opened:
                    break  # Those are the host's now, so it must hear of them.
                raise
            if opened is None:
                return False
            self._opened += opened
            if len(opened) == len(choices) < _TASKS_PER_COMMIT:
                break
        return True

    def _choose(self, give_up_at: float) -> Iterator[_Choice]:
        """Tasks for the devices that are left, best first."""
        offer, clock = self._offer, self._service.clock
        pool = Pool(offer)
        pool.take(serial for attempt, _ in self._opened for serial in attempt.device_serials)
        room = len(pool.devices)
        if offer.num_tasks is not None:
            room = min(room, offer.num_tasks - len(self._opened))
        for cluster in offer.clusters:
            if not (room and pool and clock() < give_up_at):
                return
            in_time = takewhile(lambda _: clock() < give_up_at, self._backlog.queues(cluster, pool))
            queues = [queue for queue in in_time if pool.match(queue.requirements)]
            while room and pool and (choice := self._best(queues, pool, room)):
                room -= 1
                pool.take(choice.serials)
                self._backlog.pass_over(choice.task)
                self._recent_users = turns.after_serving(choice.task.user, self._recent_users)
                yield choice

    def _best(self, queues: list[TaskQueue], pool: Pool, room: int) -> _Choice | None:
        """Drops from `queues` those that have become empty or no longer fit."""
        recent = self._recent_users
        heads = [(task, queue) for queue in queues if (task := queue.head(recent, room))]
        heads.sort(key=lambda h: (-h[0].priority, turns.rank(h[0].user, recent), h[0].age))
        for place, (task, _) in enumerate(heads):
            if serials := pool.match(task.requirements):
                queues[:] = [queue for _, queue in heads[place:]]
                return _Choice(task, serials)
        return None

    def _take(self, choices: list[_Choice], tx: Transaction) -> list[_Opened] | None:
        next_id = self._attempt_id(len(self._opened))
        refs: list[Ref] = [(Attempt, next_id), (Host, host_key(self._offer.hostname))]
        for each, _ in choices:
            refs += [(Task, each.key), (Command, each.command_key), (Request, str(each.request_id))]
        tx.prefetch(refs)
        if tx.get(Attempt, next_id):
            return None

        host = self._seen_host(tx)
        opened: list[_Opened] = []
        for chosen, serials in choices:
            task = tx.get(Task, chosen.key)
            if task is None or task.attempt_id is not None:
                continue
            command = tx.require(Command, task.command_key)
            with Lifecycle(self._service, tx, task.request_id) as lifecycle:
                if lifecycle.is_open(command):
                    task.attempt_id = self._attempt_id(len(self._opened) + len(opened))
                    tx.put(task)
                    command.attempt_count += 1
                    attempt = self._attempt(task.attempt_id, task, command, serials, lifecycle.now)
                    lifecycle.change_attempt(None, attempt)
                    opened.append((attempt, command))
                    host.recent_users = turns.after_serving(task.user, host.recent_users)
        tx.put(host)
        return opened

    def _attempt(
        self, attempt_id: str, task: Task, command: Command, serials: list[str], now: float
    ) -> Attempt:
        attempt = Attempt(
            id=attempt_id,
            request_id=task.request_id,
            command_id=task.command_id,
            task_number=task.number,
            number=command.attempt_count,
            run_index=task.run_index,
            attempt_index=task.attempt_index,
            hostname=self._offer.hostname,
            device_serials=serials,
            token_id=self._offer.token_id,
            on_worker=self._offer.from_worker,
            created_at=now,
            updated_at=now,
        )
        attempt.expires_at = now + timeout_seconds(self._service.settings, attempt)
        return attempt

    def _seen_host(self, tx: Transaction) -> Host:
        return fleet.seen(self._service, tx, self._offer.hostname, self._offer.from_worker)

    def _attempt_id(self, ordinal: int) -> str:
        name = repr((self._offer.token_id, self._offer.hostname, self._offer.lease_id, ordinal))
        return str(uuid.uuid5(_ATTEMPT_IDS, name))

    def _opened_earlier(self) -> list[_Opened]:
        store = self._service.store
        attempts: list[Attempt] = []
        for first in count(0, _TASKS_PER_COMMIT):
            ids = map(self._attempt_id, range(first, first + _TASKS_PER_COMMIT))
            attempts += store.get_existing(Attempt, ids)
            if len(attempts) < first + _TASKS_PER_COMMIT:
                break
        live = [attempt for attempt in attempts if not attempt.state.final]
        commands = store.get_existing(Command, [attempt.command_key for attempt in live])
        return [pair for pair in zip(live, commands, strict=True) if not pair[1].state.final]
