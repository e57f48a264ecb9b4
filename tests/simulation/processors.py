"""Processors to compile for, and emulators for those that this one cannot stand in for.

An emulator takes a folder that holds `scan.o`, and the call of its `scan` as bytes: five array sizes, three counts,
then the arrays. It gives back the arrays as the call left them.
"""

import os
import re
import shutil
import subprocess

import pytest

from krl_dynamics.simulation.compiled.machine import Target

X86 = "x86_64-unknown-linux-gnu"
TARGETS = {
    "sse2": Target(X86, "x86-64", ""),
    "avx2": Target(X86, "haswell", "+avx,+avx2,+fma"),
    "avx512": Target(X86, "skylake-avx512", "+avx,+avx2,+fma,+avx512f"),
    "arm": Target("aarch64-unknown-linux-gnu", "generic", "+neon"),
}

CALL = """
void scan(double *, double *, double *, double *, double *, char *, long, long, long, long);
static long call(long *n) {
    double *a[6] = {(double *)(n + 8)};
    char cancelled = 0;
    for (int i = 0; i < 5; i++) a[i + 1] = a[i] + n[i];
    scan(a[0], a[1], a[2], a[3], a[4], &cancelled, 0, n[5], n[6], n[7]);
    return 8 * (a[5] - a[0]);
}
"""
ON_LINUX = """
#include <stdio.h>
static long given[1 << 20];
int main(void) {
    fread(given, 1, sizeof given, stdin);
    fwrite(given + 8, 1, call(given), stdout);
}
"""
ON_BARE_METAL = """
static void out(short port, char value) { __asm__ volatile("outb %0, %1" : : "a"(value), "d"(port)); }
static void say(short port, const char *text) { while (*text) out(port, *text++); }
__attribute__((section(".text.startup"))) void _start(void) {
    unsigned char *given = (unsigned char *)0x800000;
    long size = call((long *)given);
    say(0xe9, "RESULT ");
    for (long i = 0; i < 2 * size; i++) out(0xe9, "0123456789abcdef"[given[64 + i / 2] >> (i % 2 ? 0 : 4) & 15]);
    say(0xe9, " END");
    say(0x8900, "Shutdown");
}
"""
# In the place of a BIOS: from reset to 64-bit mode with the vector registers on, then to the program at 1 MB.
FIRMWARE = """
.code16
    movl $0x2003, 0x1000        # Page tables that map the first gigabyte to itself.
    movl $0x83, 0x2000
    mov $0x1000, %eax
    mov %eax, %cr3
    mov $0x40620, %eax          # PAE, SSE and XSAVE.
    mov %eax, %cr4
    mov $0xc0000080, %ecx       # Long mode.
    mov $0x100, %eax
    xor %edx, %edx
    wrmsr
    lgdtl %cs:table
    mov $0x80000033, %eax       # Paging and protection.
    mov %eax, %cr0
    ljmpl $8, $0xf0000 + wide
.code64
wide:
    xor %ecx, %ecx              # The state of x87, SSE, AVX and AVX-512.
    mov $0xe7, %eax
    xsetbv
    mov $0x800000, %esp
    mov $0x100000, %eax
    call *%rax
segments:
    .quad 0, 0x00209b0000000000
table:
    .word 15
    .long 0xf0000 + segments
.org 0xfff0
.code16
    ljmp $0xf000, $0
.org 0x10000
"""
MACHINE = """
cpu: model=corei7_skylake_x, reset_on_triple_fault=0
megs: 32
romimage: file=firmware.bin
optramimage1: file=program.bin, address=0x100000
optramimage2: file=given.bin, address=0x800000
display_library: term
sound: driver=dummy
port_e9_hack: enabled=1
panic: action=fatal
log: bochs.log
"""


def on_arm(folder, given):
    (folder / "main.c").write_text(CALL + ON_LINUX)
    subprocess.run(["aarch64-linux-gnu-gcc", "-static", "main.c", "scan.o", "-lm"], cwd=folder, check=True)
    return subprocess.check_output(["qemu-aarch64", folder / "a.out"], input=given)


def on_avx512(folder, given):
    """QEMU has no AVX-512. Bochs has, but emulates only a whole computer, so there is no C library here."""
    texts = {"main.c": CALL + ON_BARE_METAL, "firmware.s": FIRMWARE, "bochsrc": MACHINE, "commands": "continue\n"}
    for name, text in texts.items():
        (folder / name).write_text(text)
    (folder / "given.bin").write_bytes(given)
    for command in (
        "gcc -c -O1 -ffreestanding -fno-pic -fno-stack-protector main.c firmware.s",
        "ld -Ttext=0 -e 0 --oformat binary firmware.o -o firmware.bin",
        "ld -Ttext=0x100000 main.o scan.o -o program",
        "objcopy -O binary -R .note* program program.bin",
    ):
        subprocess.run(command.split(), cwd=folder, check=True)
    printed = subprocess.run(
        ["bochs", "-q", "-f", "bochsrc", "-rc", "commands"],
        cwd=folder, env=os.environ | {"TERM": "dumb"}, input=b"", capture_output=True, timeout=120,
    ).stdout  # fmt: skip
    found = re.search(rb"RESULT (\w+) END", printed)
    assert found, printed[-1000:] + (folder / "bochs.log").read_bytes()[-3000:]
    return bytes.fromhex(found[1].decode())


def needs(*programs):
    """Skips a test unless these are all installed."""
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")
