"""The commands about this machine: what runs on it, and what it has cached."""

from typing import Annotated, Any

import typer

from tilecast.cli.printing import AsJson, report
from tilecast.errors import ArgumentError, Error


def targets(as_json: AsJson = False) -> None:
    """List the targets and the devices. Say which this machine can run."""
    from tilecast.devices import device_names
    from tilecast.targets import target_names

    runners, devices = list(map(_target, target_names())), list(map(_device, device_names()))
    lines = [f"{'target':20}{'runs here on':36}options"]
    for each in runners:
        options = " ".join(f"+{option}" for option in each["options"])
        place = (each["runs_on"] or "-") + (" (simulated)" if each["simulated"] else "")
        lines.append(f"{each['name']:20}{place:36}{options}".rstrip())
    lines.append(f"\n{'device':20}state")
    for each in (each for each in devices if not each["name"].startswith("sim:")):
        lines.append(f"{each['name']:20}{each['reason'] or 'ready'}")
        if each["hint"]:
            lines.append(f"{'':20}{each['hint']}")
    lines.append(f"{'sim:<target>':20}a GPU target's own text, simulated on the CPU")
    report("\n".join(lines), {"targets": runners, "devices": devices}, as_json=as_json)


def _target(name: str) -> dict[str, Any]:
    from tilecast.runtime.check import device_for, is_real
    from tilecast.targets import find_target, target_options

    device = device_for(find_target(name))
    return {
        "name": name,
        "options": target_options(name),
        "runs_on": device and device.name,
        "simulated": device and not is_real(device),
    }


def _device(name: str) -> dict[str, Any]:
    from tilecast.devices import find_device

    try:
        find_device(name)
    except Error as error:
        return {"name": name, "available": False, "reason": error.message, "hint": error.hint}
    return {"name": name, "available": True, "reason": None, "hint": None}


def cache(
    action: Annotated[str, typer.Argument(metavar="[show|clear]", show_default=False)] = "show",
    as_json: AsJson = False,
) -> None:
    """Show the cache of compiled kernels, or clear it. Tuned schedules are kept."""
    from tilecast.toolchain import upkeep
    from tilecast.toolchain.cache import cache_folder

    if action not in ("show", "clear"):
        raise ArgumentError(f"tilecast cache cannot {action!r}", "Write `tilecast cache` or `tilecast cache clear`.")
    folder, limit = cache_folder(), upkeep.size_limit()
    if action == "clear":
        upkeep.trim(folder, 0)
        if left := upkeep.entries(folder):
            raise ArgumentError(f"{len(left)} entries of {folder} cannot be removed", "They are in use, or read-only.")
    sizes, distrust = [entry.size for entry in upkeep.entries(folder)], folder.is_dir() and upkeep.distrust(folder)
    summary = f"{folder}: {len(sizes)} entries, {sum(sizes) / 2**20:.1f} of {limit / 2**20:g} MiB"
    contents = {"folder": folder, "entries": len(sizes), "bytes": sum(sizes), "limit": limit, "trusted": not distrust}
    report(f"{summary}\nIt is not used, because {distrust}." if distrust else summary, contents, as_json=as_json)
