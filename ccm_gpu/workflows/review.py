"""The command `review`."""

import logging
import os
import secrets
import socket
import sys
from contextlib import suppress

from ccm_gpu.data.faults import silence_parsers
from ccm_gpu.errors import UserError, require
from ccm_gpu.review.moves import require_images
from ccm_gpu.review.pictures import card_picture
from ccm_gpu.review.session import Review
from ccm_gpu.workflows.job import Arguments

HOST = "127.0.0.1"
N_THREADS = 16  # a tab holds up to six connections, and an answer must never wait for a thread
SWITCH_SECONDS = 0.0005  # saving an answer waits for the GIL dozens of times, by default for 5 ms each
KEPT_IN_MEMORY = 64 << 20  # bytes of a response; beyond that, pixels would pass through a temporary file


def review(arguments: Arguments) -> None:
    import waitress

    from ccm_gpu.review.server import create_app

    run, port = arguments.inputs[0], arguments.port
    require(0 <= port <= 65535, f"--port {port} must be from 1 to 65535")
    silence_parsers()
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    session, token = Review(run), secrets.token_urlsafe(32)
    require(os.access(run, os.W_OK), f"{run}: cannot be written to, so no answer could be saved; review a copy of it")
    require_images(run, session.state().audit.archive)
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise UserError(f"--port {port}: {os.strerror(error.errno or 0)}; choose another, or leave it out") from error
    with listener:
        print(f"Preparing {len(session.state().audit.rows):,} images.", file=sys.stderr)
        _warm_up(session)
        server = waitress.create_server(
            create_app(session, token), sockets=[listener], threads=N_THREADS, outbuf_overflow=KEPT_IN_MEMORY
        )
        print(f"http://{HOST}:{listener.getsockname()[1]}/?token={token}", flush=True)
        print("Open this address in a browser. Each answer is saved at once, and Ctrl+C stops.", file=sys.stderr)
        sys.setswitchinterval(SWITCH_SECONDS)
        server.run()


def _warm_up(session: Review) -> None:
    """Learn, and load the decoders and their kernels, so that the page opens at once."""
    audit = session.state().audit
    for path in session.queue(1):
        with suppress(UserError):  # the page says which files cannot be read
            card_picture(audit.images[audit.rows[path]])
