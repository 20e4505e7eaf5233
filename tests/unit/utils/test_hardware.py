"""A container's CPU quota and memory limit."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from support.helpers import write_file
from support.toy_onnx import write_color_detector

import yolore
from yolore.inference.onnx_runtime import OnnxRuntime
from yolore.utils import hardware


@pytest.fixture
def enter_container(monkeypatch):
    """Provide a function that simulates cgroups with the given files, on a host with 64 cores."""

    def enter_cgroups(membership, files):
        monkeypatch.setattr(hardware, "_CGROUP_MEMBERSHIP", write_file("membership", membership))
        monkeypatch.setattr(hardware, "_CGROUP_ROOT", Path("cgroup"))
        for name, content in files.items():
            write_file(Path("cgroup", name), f"{content}\n")
        hardware.get_cpu_quota.cache_clear()

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    yield enter_cgroups
    hardware.get_cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "core_count"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}, 1),
        (
            "3:cpuset:/\n2:cpu,cpuacct:/docker/1",
            {"cpu/cpu.cfs_quota_us": 400, "cpu/cpu.cfs_period_us": 100},
            4,
        ),
        ("2:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100}, 64),
    ],
)
def test_cpu_quota_limits_the_core_count(membership, files, core_count, enter_container):
    enter_container(membership, files)
    assert hardware.count_available_cores() == hardware.get_default_thread_count() == core_count


@pytest.mark.parametrize(
    ("membership", "name"), [("0::/", "memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")]
)
def test_memory_limit_replaces_the_host_memory(membership, name, enter_container):
    enter_container(membership, {name: 10**6})
    assert hardware.get_host_memory() == 10**6


def test_command_limits_library_threads_and_restores_them(enter_container, monkeypatch):
    enter_container("0::/", {"cpu.max": "200000 100000"})
    thread_counts, run_network = [], OnnxRuntime.__call__

    def record_threads(runtime, images, thread_count, conf=0.0):
        thread_counts.append((thread_count, torch.get_num_threads(), cv2.getNumThreads()))
        return run_network(runtime, images, thread_count, conf)

    model = yolore.load(write_color_detector())
    monkeypatch.setattr(OnnxRuntime, "__call__", record_threads)
    original_counts = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(8)
    cv2.setNumThreads(8)
    try:
        model.predict(np.zeros((64, 64, 3), np.uint8), stream=False)
        assert thread_counts == [(2, 2, 2)] and (torch.get_num_threads(), cv2.getNumThreads()) == (8, 8)
    finally:
        torch.set_num_threads(original_counts[0])
        cv2.setNumThreads(original_counts[1])
