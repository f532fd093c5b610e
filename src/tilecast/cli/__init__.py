"""The `tilecast` command."""

import os
import sys

from tilecast.errors import RAISED_AT, Error


def main(arguments: list[str] | None = None) -> None:
    from tilecast.cli.commands import app

    try:
        app(arguments, prog_name="tilecast")
    except Error as error:
        sys.exit(f"{type(error).__name__}: {error}")
    except OSError as error:
        sys.exit(f"{error.strerror}: {os.fsdecode(error.filename)}" if error.filename else str(error))
    except MemoryError as error:
        sys.exit(f"out of memory: {error}")
    except Exception as error:
        if (place := getattr(error, RAISED_AT, None)) is None:
            raise
        sys.exit(f"{type(error).__name__}: {error}\n{place.excerpt()}")
