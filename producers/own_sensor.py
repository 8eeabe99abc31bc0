"""Publish your own sensors: python own_sensor.py mqtt://localhost/plant/flips FILE...

Here each site is a file, which is on while it exists. Replace read_sensor with your own code.
"""

import argparse
import asyncio
import time
from pathlib import Path

from streamising.live import Broker, Producer

POLL_INTERVAL_SECONDS = 0.05


def read_sensor(name: str) -> bool | None:
    """Return True for on, False for off, and None if the sensor cannot be read."""
    try:
        return Path(name).exists()
    except OSError:
        return None


async def main(url: str, names: list[str]) -> None:
    sent_states: dict[str, bool | None] = {}
    async with Producer(*Broker.from_url(url)) as producer:
        try:
            while True:
                now = time.time()
                for name in names:
                    state = read_sensor(name)
                    if name not in sent_states or state != sent_states[name]:
                        await producer.send(now, name, state)
                        sent_states[name] = state
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
        finally:
            # Otherwise the downtime of this program would count as dwell time.
            for name in names:
                await producer.send(time.time(), name, None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("files", nargs="+")
    options = parser.parse_args()
    asyncio.run(main(options.url, options.files))
