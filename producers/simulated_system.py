"""Publish a simulated system: python simulated_system.py mqtt://localhost/plant/flips"""

import argparse
import asyncio
import math

from streamising.live import Broker, Producer, paced
from streamising.model import random_regular, simulate_chunks


async def main(options: argparse.Namespace) -> None:
    model = random_regular(options.sites, 3, seed=options.seed).with_random_signs(options.seed)
    chunks = simulate_chunks(model, options.duration, seed=options.seed)
    async with Producer(*Broker.from_url(options.url)) as producer:
        async for times, sites, states in paced(chunks, options.speed):
            await producer.send_many(model.sites, times, sites, states)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--sites", type=int, default=20, help="an even number")
    parser.add_argument("--speed", type=float, default=100, help="time units per second")
    parser.add_argument("--duration", type=float, default=math.inf)
    parser.add_argument("--seed", type=int, default=0)
    asyncio.run(main(parser.parse_args()))
