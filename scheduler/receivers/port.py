"""The topics port: a broker that passes events on to whoever has subscribed there."""

from abc import ABC, abstractmethod

from scheduler.records.notifications import Delivery


class Topics(ABC):
    @abstractmethod
    def publish(self, delivery: Delivery) -> None:
        """Returns once the broker has the event, or raises `UnavailableError`."""

    @abstractmethod
    def close(self) -> None: ...
