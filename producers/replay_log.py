"""Publish a log at a chosen speed: python replay_log.py log.csv mqtt://localhost/plant/flips"""

import argparse
import asyncio
import sys

import numpy as np

from streamising import StreamisingError
from streamising.live import Broker, Producer, paced
from streamising.logs import LogReader


async def main(options: argparse.Namespace) -> None:
    names = []

    def iter_chunks(log):
        for batch in log:
            if batch.starts_new_run:
                sys.exit("The log has several runs, but a feed is a single run. Split the log.")
            names[:] = batch.sites.names
            times = batch.times
            if times.dtype.kind == "M":
                times = (times - np.datetime64(0, "s")) / np.timedelta64(1, "s")
            yield times, batch.sites.codes, batch.states

    with LogReader(options.log) as log:
        async with Producer(*Broker.from_url(options.url)) as producer:
            async for times, sites, states in paced(iter_chunks(log), options.speed):
                await producer.send_many(names, times, sites, states)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", help="CSV with the columns time,site,state")
    parser.add_argument("url")
    parser.add_argument("--speed", type=float, default=1, help="log time units per second")
    try:
        asyncio.run(main(parser.parse_args()))
    except StreamisingError as error:
        sys.exit(str(error))
