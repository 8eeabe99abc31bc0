"""Builds the timeline's document on demand, once for all pages, within a time budget."""

import asyncio
import time
from hashlib import sha256

from aiohttp import web

from streamising.web import tuning
from streamising.web.encoding import encode_document
from streamising.web.incidents import build_incidents
from streamising.web.recorder import Recorder, Sample


class IncidentCache:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._build_lock = recorder, asyncio.Lock()
        self._sample: Sample | None = None
        self._is_finished = False
        self._body, self._etag, self._next_build_time = b"", "", 0.0

    async def handle_request(self, request: web.Request) -> web.Response:
        """Answer with status 304 if the client has the current document."""
        async with self._build_lock:
            is_finished = self._recorder.get_phase() == "finished"
            sample = self._recorder.latest
            is_due = is_finished or time.monotonic() >= self._next_build_time
            if (is_due and sample is not self._sample) or is_finished != self._is_finished:
                await asyncio.to_thread(self._build_body, sample, is_finished)
        if request.headers.get("If-None-Match") == self._etag:
            return web.Response(status=304)
        return web.json_response(body=self._body, headers={"ETag": self._etag})

    def _build_body(self, sample: Sample, is_finished: bool) -> None:
        start_time = time.thread_time()
        body = encode_document({"incidents": build_incidents(sample, is_live=not is_finished)})
        self._sample, self._is_finished = sample, is_finished
        self._body, self._etag = body, f'"{sha256(body).hexdigest()}"'
        delay = (time.thread_time() - start_time) / tuning.INCIDENT_TIME_FRACTION
        # The first call loads or compiles kernels, which must not suspend the timeline for minutes.
        self._next_build_time = time.monotonic() + min(delay, tuning.MAX_INCIDENT_DELAY_SECONDS)
