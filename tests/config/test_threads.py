import subprocess
import sys

PROGRAM = """
import sys
from concurrent.futures import ThreadPoolExecutor

from pump.config.flow import Flow
from pump.config.settings import Settings

flow = {"name": "a", "directory": "data", "mask": [{"accept": "a"}]}
sys.setswitchinterval(1e-5)
with ThreadPoolExecutor(4) as threads:
    uses = [lambda: Flow(**flow), lambda: Settings(state="state", flow=[flow]).flow[0]] * 2
    print(*(each.result().name for each in list(map(threads.submit, uses))))
"""


def test_several_threads_may_be_the_first_to_use_the_models(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "a a a a\n", done.stderr
