import dataclasses

import tiny


@dataclasses.dataclass
class Schedule:
    total: int = 10**7
    width: int = 32
    rows: int = 8


def train(schedule: Schedule) -> None:
    model = tiny.Model(schedule.width, 2)
    for episode in range(schedule.total):
        print(f"episode {episode}: policy loss {model.step(tiny.noise(schedule.rows, schedule.width))}", flush=True)
