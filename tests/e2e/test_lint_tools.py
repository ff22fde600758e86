from tools.check_includes import violations


def test_an_include_that_points_the_wrong_way_is_found(tmp_path):
    sources = {
        "core/a.h": '#include "server/catalog/b.h"',
        "server/catalog/b.h": '#include "core/a.h"\n#include <grpcpp/server.h>',
        "server/rpc/c.cc": '#include "server/catalog/b.h"\n#include <grpcpp/server.h>',
        "client/lib/d.cc": '#include "server/rpc/c.h"',
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    blamed = [line.split(":")[0] for line in violations(tmp_path)]
    assert blamed == ["client/lib/d.cc", "core/a.h", "server/catalog/b.h"]
