"""The live page and the HTML report. Only ``server``, ``access`` and ``broadcast`` need aiohttp."""
