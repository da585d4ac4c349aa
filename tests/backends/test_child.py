"""Whatever happens in the child process is an error here, and nothing of it stays behind."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import gone

from onnx_rules.backends.child import Child
from onnx_rules.backends.failures import Crashed, Raised, TooLarge, TooSlow

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
START = "import os, time; from onnx_rules.backends.child import Child; child = Child('it')\n"


@pytest.fixture
def child():
    with Child("the chip") as child:
        yield child


def test_one_process_answers_whatever_is_printed(child):
    pid = child.call(os.getpid)
    assert child.call(os.write, 1, b"noise" * 100_000) == 500_000
    assert child.call(os.read, 0, 1) == b""
    assert child.call(eval, "{'onnx', 'numpy'} & set(__import__('sys').modules)") == set()
    large = np.arange(600_000).reshape(-1, 2)
    for array in (large, large.T, large[::2], np.array(3)):
        assert np.array_equal(child.call(np.negative, array), -array)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: child.call(abs, -n), range(50))) == list(range(50))
    assert child.call(os.getpid) == pid != os.getpid()


@pytest.mark.parametrize(
    ("code", "failure", "message"),
    [
        ("1 / 0", Raised, "^ZeroDivisionError: division by zero$"),
        ("raise SystemExit(3)", Raised, "SystemExit: 3"),
        ("os._exit(3)", Crashed, "^the chip ended its process with status 3$"),
        ("print('oh no'); os.kill(os.getpid(), 11)", Crashed, "SIGSEGV, after printing: oh no$"),
        ("os.abort() if os.fork() else time.sleep(60)", Crashed, "crashed with SIGABRT"),
        ("bytearray(1 << 30)", TooLarge, "out of memory"),
    ],
)
def test_a_failure_has_its_type_and_the_next_call_works(child, code, failure, message):
    child.call(print, "earlier")
    with pytest.raises(failure, match=message):
        child.call(exec, f"import os, time; {code}", {}, memory=1 << 26)
    assert child.call(eval, "len(bytes(1 << 27))") == 1 << 27


def test_a_hang_ends_all_that_the_child_started(child):
    helper = child.call(eval, "__import__('subprocess').Popen(['sleep', '60']).pid")
    _, file = child.call(eval, "__import__('tempfile').mkstemp()")
    with pytest.raises(TooSlow, match=r"the chip was still running after 0\.1 seconds"):
        child.call(time.sleep, 60, seconds=0.1)
    assert gone(helper) and not os.path.exists(file)
    assert child.call(abs, -1, seconds=60) == 1


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_busy_child_dies_with_its_parent(ending, tmp_path):
    program = f"""{START}import signal; signal.signal(2, signal.default_int_handler)
print(child.call(os.getpid), flush=True); child.call(eval, '9 ** 9 ** 99')"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", program], stdout=-1, env=environment) as parent:
        pid = int(parent.stdout.readline())
        time.sleep(0.1)
        parent.send_signal(ending)
    assert gone(pid)
    assert any(time.sleep(0.01) or not os.listdir(tmp_path) for _ in range(1000))


def test_a_daemonic_fork_with_little_memory_gets_a_child_of_its_own(tmp_path):
    (tmp_path / "unguarded.py").write_text(f"""{START}import multiprocessing, resource
resource.setrlimit(resource.RLIMIT_AS, (1 << 29, 1 << 29))
def ask(): return child.call(os.getpid, seconds=60)
first = ask()
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(ask) != first
assert ask() == first""")
    subprocess.run([sys.executable, tmp_path / "unguarded.py"], check=True, timeout=60)
