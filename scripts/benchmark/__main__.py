import sys
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent.parent
# The test helpers start Mosquitto and simulate sensor glitches.
sys.path[:1] = [str(SCRIPTS), str(SCRIPTS.parent / "tests")]

if __name__ == "__main__":
    from benchmark.command_line import main

    sys.exit(main())
