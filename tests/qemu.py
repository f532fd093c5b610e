"""A device that runs the text of an Arm target under qemu."""

import ctypes
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from tilecast import devices
from tilecast.devices.device import Device
from tilecast.devices.plan import Pointer, word
from tilecast.render.c import task_symbol
from tilecast.targets import find_target
from tilecast.targets.c import FLAGS
from tilecast.toolchain.cache import cached
from tilecast.toolchain.host import host_compiler


def clang_for(machine):
    """The embedded compiler's command for another machine."""
    compiler = host_compiler()
    if not compiler.embedded:
        pytest.skip("only the embedded compiler builds for other machines")
    zig = compiler.command[0]
    headers = ["-nostdinc", "-isystem", str(Path(zig).parent / "lib" / "include"), "-ffreestanding", "-fbuiltin"]
    return [zig, "clang", "-target", f"{machine}-linux-none", *headers, *FLAGS]


class QemuDevice(Device):
    processors = 3

    def __init__(self, target):
        self.name, self.target = f"qemu:{target.name} {target.flags}", target

    def load(self, source, name):
        if not shutil.which("qemu-aarch64"):
            pytest.skip("qemu-user is not installed")
        if source.libraries or "printf" in source.text:
            pytest.skip("the emulated core has no libraries")
        tasks = ", ".join(map(task_symbol, source.symbols.values()))
        text = f"{source.text}#define TASKS {tasks}\n{Path(__file__).with_suffix('.c').read_text()}"
        command = [*clang_for("aarch64"), *self.target.flags, "-mno-outline-atomics", "-fno-stack-protector"]

        def build(folder):
            (folder / "kernel.c").write_text(text)
            subprocess.run([*command, "-c", "kernel.c", "-o", "kernel.o"], cwd=folder, check=True)
            subprocess.run([command[0], "ld.lld", "-static", "kernel.o", "-o", "kernel"], cwd=folder, check=True)

        return cached(name, [text, *command], build) / "kernel", list(source.symbols)

    def prepare(self, plan, binary):
        path, functions = binary
        if sum(buffer.high - buffer.low for buffer in plan.buffers) >= 1 << 27:
            pytest.skip("the emulated core has 128 MiB")

        def run(slots, stream):
            header_size = 64 * (1 + sum(len(step.arguments) + 1 for step in plan.steps))
            memory, starts = bytearray(header_size), []
            for buffer, address in zip(plan.buffers, slots):
                memory += bytes((address + buffer.low - len(memory)) % 16)
                starts.append(len(memory))
                memory += ctypes.string_at(address + buffer.low, buffer.high - buffer.low)
            moved = [start - buffer.low for start, buffer in zip(starts, plan.buffers)] + slots[len(starts) :]
            words = [len(plan.steps)]
            for step in plan.steps:
                words += [functions.index(step.function), step.blocks, len(step.arguments)]
                words += [each for item in step.arguments for each in (isinstance(item, Pointer), word(item, moved))]
            struct.pack_into(f"{len(words)}Q", memory, 0, *words)
            message = struct.pack("Q", len(memory)) + memory
            done = subprocess.run(["qemu-aarch64", "-cpu", "max", path], input=message, capture_output=True, check=True)
            for buffer, address, start in zip(plan.buffers, slots, starts):
                # Two arguments may be one array, of which only one copy was written.
                size = buffer.high - buffer.low
                if (after := done.stdout[start : start + size]) != memory[start : start + size]:
                    ctypes.memmove(address + buffer.low, after, size)

        return run


def register_qemu():
    """Gives the name `qemu` to a device for `c:aarch64`."""
    device = QemuDevice(find_target("c:aarch64"))
    devices._OPEN["qemu"] = devices._OPEN[device.name] = device
