"""What a worker's attempts share."""

from dataclasses import dataclass

from shardyard.client.host import HostClient
from shardyard.worker.adb import Adb
from shardyard.worker.caretaker import Caretaker
from shardyard.worker.config import WorkerConfig
from shardyard.worker.courier import Courier
from shardyard.worker.folders import WorkFolder
from shardyard.worker.piece_cache import PieceCache
from shardyard.worker.process import Keepers
from shardyard.worker.roster import Roster


@dataclass(frozen=True)
class Workshop:
    config: WorkerConfig
    host: HostClient
    courier: Courier
    folder: WorkFolder
    pieces: PieceCache
    roster: Roster
    keepers: Keepers
    caretaker: Caretaker
    adb: Adb

    @classmethod
    def open(cls, config: WorkerConfig, folder: WorkFolder, host: HostClient) -> "Workshop":
        roster, keepers = Roster(config.machine, config.devices()), Keepers()
        caretaker = Caretaker(config, roster, keepers, folder.state)
        pieces = PieceCache(folder.state / "pieces", config.cache_bytes)
        adb = Adb(config, roster, caretaker.welcome)
        return cls(config, host, Courier(), folder, pieces, roster, keepers, caretaker, adb)
