"""The slim distribution on Python 3.10, beside verl-agent's pins."""

import importlib
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from episodes import ROOT, digests, snippet

import rllib_envs
from rllib_envs.text import build_text_envs
from rllib_envs.utils.slim import is_full_only

PACKAGE = Path(rllib_envs.__file__).parent
FILES = {
    name: path
    for path in PACKAGE.rglob("*.py")
    if not is_full_only(name := ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
    and not re.fullmatch(r"rllib_envs\.trainers\.(trl|gem|verifiers)", name)  # their trainers are not here
}


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def test_this_is_the_wheel_beside_verl_agents_pins():
    versions = [importlib.metadata.version(name) for name in ("numpy", "ray", "transformers")]
    assert (sys.version_info[:2], versions) == ((3, 10), ["1.26.4", "2.50.0", "4.57.3"])
    assert "site-packages" in PACKAGE.parts


def test_its_wheels_come_to_less_than_100_mb():
    sizes = [path.stat().st_size for path in Path(sys.prefix, "wheels").iterdir()]
    print(f"{len(sizes)} wheels, {sum(sizes) / 1e6:.1f} MB")
    assert len(sizes) > 16 and sum(sizes) < 100e6


def test_every_slim_module_imports_and_none_loads_ray():
    for name in FILES:
        importlib.import_module(name.removesuffix(".__init__"))
    assert len(FILES) > 100 and not {"ray", "torch", "transformers", "pyarrow"} & sys.modules.keys()


def test_slim_code_uses_only_what_python_and_numpy_have_here(tmp_path):
    """mypy knows each name's and each argument's version, in code that no test runs too."""
    copy = shutil.copytree(PACKAGE, tmp_path / "rllib_envs", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "planted.py").write_text("import numpy\nnumpy.concat\nint.from_bytes(b'')\n")
    files = [copy / "planted.py", *(copy / path.relative_to(PACKAGE) for path in FILES.values())]
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nplugins = pydantic.mypy\nfollow_imports = silent\nignore_missing_imports = true\n"
        "[mypy-ray.*,numba.*,pyarrow.*,skyrl_gym.*,rllib_envs.experiments.*,rllib_envs.rllib.*]\nfollow_imports = skip\n"
    )
    report = run(sys.executable, "-m", "mypy", *files, cwd=tmp_path).stdout
    missing = re.findall(r"(?m)^(.*\[(?:attr-defined|call-arg|name-defined|syntax)\])$", report)
    assert [line.partition(":")[0] for line in missing] == ["rllib_envs/planted.py"] * 2, missing or report


def test_episodes_equal_the_full_packages():
    if not (full := ROOT / ".venv/bin/python").exists():
        pytest.skip("install the full package in .venv, as the README says")
    assert json.loads(run(full, Path(__file__).with_name("episodes.py")).stdout) == digests()


def test_the_manuals_drop_in_runs():
    names = {}
    exec(snippet("verl-agent"), names)
    assert all("Total results" in page for page in names["observations"]) and len(names["rewards"]) == 128


def test_submitted_code_is_scored():
    envs = build_text_envs("CompressionCode-v1")
    envs.reset()
    code = {"compression_code": "import zlib\ndef compress(text): return zlib.compress(text.encode())"}
    code["decompression_code"] = "import zlib\ndef decompress(data): return zlib.decompress(data).decode()"
    assert envs.step([json.dumps(code)])[3][0]["is_action_valid"]


@pytest.mark.parametrize(
    "use",
    [
        "import rllib_envs.experiments",
        "from rllib_envs.callbacks import OutcomeMetrics",
        "rllib_envs.register()",
        "rllib_envs.make('NegotiationDuel-v0')",
        "rllib_envs.make('NegotiationDuelText-v1')",
        "rllib_envs.make('Replay-v0', dataset_path='steps.csv')",
        "rllib_envs.make('OpenEnv-v0')",
        "rllib_envs.make('WebShopText-v0', data='s3://bucket/shop')",
        "build_text_envs('NegotiationText-v1', num_workers=1)",
    ],
)
def test_what_needs_the_full_package_says_so_in_one_line(use):
    with pytest.raises(rllib_envs.InputError, match=r"\A.*needs the full package.*\Z"):
        exec(use, {"rllib_envs": rllib_envs, "build_text_envs": build_text_envs})


def test_the_command_says_so_too():
    done = run(Path(sys.executable).with_name("rllib-envs"), "demo")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "needs the full package" in done.stderr


def test_a_git_url_installs_the_same_files_and_plays(tmp_path):
    ignored = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__", "build", "tests", "docs")
    source, site = (
        shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=ignored),
        tmp_path / "site",
    )
    for words in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m Source"):
        run("git", *words.split(), cwd=source, check=True)
    flags = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target", site]
    run(
        sys.executable, "-m", "pip", "install", *flags, f"git+{source.as_uri()}#subdirectory=slim", check=True
    )

    def files(folder):
        paths = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        return {path.relative_to(folder): path.read_bytes() for path in paths}

    assert files(site / "rllib_envs") == files(PACKAGE)
    code = "import episodes as e; print(e.make.__code__.co_filename, [e.played(i, 0)[1] for i in list(e.ENVS)[:2]])"
    path = {"PYTHONPATH": f"{site}{os.pathsep}{Path(__file__).parent}"}
    output = run(sys.executable, "-c", code, env=os.environ | path, cwd=tmp_path, check=True).stdout
    assert output.startswith(str(site)) and "'deal': True" in output and "'bought': True" in output
