import os
import re

import pytest

from tests.support.programs import ROOT
from tools.check_includes import violations
from tools.run_clang_tidy import findings_in

pytestmark = pytest.mark.quick


def test_checks_that_see_only_a_main_file_fire_in_every_source_of_a_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{ROOT}/build/venv/bin", prepend=os.pathsep)
    sources = {
        "clean.cc": "#include <cstddef>\n",
        "also_clean.cc": "#include <cstddef>\n",
        "unused.cc": "namespace n { class Unused; }\nusing n::Unused;\n",
        "twice.cc": "#include <cstdint>\n\n#include <cstdint>\n",
    }
    for name, text in sources.items():
        (tmp_path / name).write_text(text)
    report = findings_in([tmp_path / name for name in sources], ["-std=c++20"])
    assert re.findall(r"(\w+\.cc:\d+):\d+: error: .*\[([\w-]+)", report) == [
        ("unused.cc:2", "misc-unused-using-decls"),
        ("twice.cc:3", "readability-duplicate-include"),
    ]


def test_an_include_that_points_the_wrong_way_is_found(tmp_path):
    sources = {
        "core/base/a.h": '#include "server/catalog/b.h"',
        "server/catalog/b.h": '#include "core/base/a.h"\n#include <grpcpp/server.h>',
        "server/rpc/grpc/c.cc": '#include "server/catalog/b.h"\n#include <grpcpp/server.h>',
        "client/lib/d.cc": '#include "server/rpc/grpc/c.h"',
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    blamed = [line.split(":")[0] for line in violations(tmp_path)]
    assert blamed == ["client/lib/d.cc", "core/base/a.h", "server/catalog/b.h"]
