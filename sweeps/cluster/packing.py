"""The job that hands a run folder to a client which cannot reach its storage."""

import base64
import json
import signal
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path

from shiftsweep.errors import one_line
from shiftsweep.results.store.places import files_under, locate
from shiftsweep.sweeps.cluster.bulletins import post
from shiftsweep.sweeps.cluster.shipping import ORDER_FILE

# If the client goes away, the copy is removed after this long.
_KEEP_SECONDS = 3600
_LEFT_BEHIND = ("store/planned/", "store/running/", "store/heartbeat.json")


def is_fetched(name: str, checkpoints: bool) -> bool:
    """The tables and the report are left out, as they are rebuilt from the store."""
    is_source = name in ("spec.yaml", "provenance.json") or name.startswith(("store/", "ridges/"))
    is_wanted = checkpoints if name.endswith(".ckpt") else name.endswith((".yaml", ".json", ".safetensors"))
    return is_source and is_wanted and not name.startswith(_LEFT_BEHIND)


def main() -> None:
    import ray

    order = json.loads(Path(ORDER_FILE).read_text())
    ray.init(address="auto", log_to_driver=False)
    context = ray.get_runtime_context()
    copy = Path(context.get_temp_dir()) / context.get_session_name() / "logs" / f"shiftsweep-{context.get_job_id()}.txt"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with tempfile.TemporaryFile() as packed, copy.open("wb") as text:
            with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, path in files_under(locate(order["folder"])).items():
                    with suppress(FileNotFoundError):
                        if is_fetched(name, order["checkpoints"]):
                            archive.writestr(name, path.read_bytes())
                if "store/plan.json" not in archive.namelist():
                    raise FileNotFoundError("it holds no run")
            packed.seek(0)
            base64.encode(packed, text)
        post(node=context.get_node_id(), file=copy.name)
        time.sleep(_KEEP_SECONDS)
    except OSError as error:
        post(error=f"{order['folder']}: the cluster cannot read it ({one_line(error)})")
    finally:
        copy.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
