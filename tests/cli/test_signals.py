import subprocess
import sys

SIGNAL_IN_FINALIZER_SCRIPT = """
import signal, time
from cellplasticity_plugin.signals import exit_on_sigterm

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

exit_on_sigterm(143)
try:
    Finalized()
    time.sleep(30)
finally:
    print("cleaned up")
"""


def test_sigterm_inside_finalizer_still_runs_cleanup():
    process = subprocess.run([sys.executable, "-c", SIGNAL_IN_FINALIZER_SCRIPT], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (143, "cleaned up\n", "")
