"""Waiting for things that other threads and processes do."""

import time

import psutil

import ansor_explorer as ax


def until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


def trials_in(path):
    return len(ax.load(path).trials) if path.exists() and path.stat().st_size else 0


def still_running(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if running(process)]
