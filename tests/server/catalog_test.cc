#include "server/catalog/catalog.h"

#include <algorithm>
#include <thread>

#include "server/catalog/copy.h"
#include "server/catalog/schema.h"
#include "server/catalog/sqlite/connection.h"
#include "server/catalog/tables/projects.h"
#include "tests/support/postgres.h"
#include "tests/support/testing.h"

namespace tensorkeep::server {
namespace {

// The same scratch folder gives the same database.
using Driver = SqlConnector (*)(const Path& scratch);

SqlConnector Sqlite(const Path& scratch) {
  return SqliteDatabase(Os::Real(), scratch / "catalog.db");
}

// Every SQL driver must pass this suite.
class CatalogTest : public testing::TestWithParam<Driver> {
 protected:
  CatalogTest() {
    Must(catalog_->Write(
        [](Transaction& tx) { tx.Run("CREATE TABLE t (k TEXT PRIMARY KEY, v BIGINT)"); }));
  }

  uint64_t Sum() {
    return Must(catalog_->Read([](Transaction& tx) { return tx.Number("SELECT SUM(v) FROM t"); }));
  }

  TempFolder scratch_;
  std::unique_ptr<Catalog> catalog_ = Must(Catalog::Open(GetParam()(scratch_.path())));
};

INSTANTIATE_TEST_SUITE_P(Sqlite, CatalogTest, testing::Values(&Sqlite));
INSTANTIATE_TEST_SUITE_P(Postgres, CatalogTest, testing::ValuesIn(IfPostgresRuns({&PostgresFor})));

TEST_P(CatalogTest, ParametersGoByNumberAndTextStaysText) {
  const std::string key = "'); DROP TABLE t; -- $2";
  ASSERT_OK(catalog_->Write([&](Transaction& tx) {
    tx.Run("INSERT INTO t (v, k) VALUES ($2, $1)", key, uint64_t{1} << 62);
  }));
  EXPECT_EQ(Must(catalog_->Read(
                [](Transaction& tx) { return tx.First<std::string>("SELECT k FROM t"); })),
            key);
  EXPECT_EQ(Sum(), uint64_t{1} << 62);
}

TEST_P(CatalogTest, AFailedStatementUndoesAllAndOutranksTheBodysVerdict) {
  const Status status = catalog_->Write([](Transaction& tx) {
    for (const char* key : {"a", "a", "b"}) tx.Run("INSERT INTO t VALUES ($1, 1)", key);
    return NotFound("what the body made of seeing no rows");
  });
  EXPECT_TRUE(Fails(status, StatusCode::kInternal, "the catalog"));
  EXPECT_EQ(Sum(), 0);
}

TEST_P(CatalogTest, ARefusalOrADryRunUndoesAll) {
  const auto insert = [](Transaction& tx) { tx.Run("INSERT INTO t VALUES ('a', 1)"); };
  EXPECT_TRUE(IsRefused(catalog_->Write([&](Transaction& tx) {
    insert(tx);
    return Invalid("no");
  }),
                        "no"));
  EXPECT_OK(catalog_->Write([&](Transaction& tx) {
    insert(tx);
    tx.DiscardChanges();
  }));
  EXPECT_EQ(Sum(), 0);
}

TEST_P(CatalogTest, ReadersNeitherWaitForAWriterNorSeeItsChanges) {
  ASSERT_OK(catalog_->Write([&](Transaction& tx) {
    tx.Run("INSERT INTO t VALUES ('a', 1)");
    std::jthread([&] { EXPECT_EQ(Sum(), 0); }).join();
  }));
  EXPECT_EQ(Sum(), 1);
}

TEST_P(CatalogTest, WritersAreSerialized) {
  const auto add_one = [](Transaction& tx) {
    const uint64_t count = tx.Number("SELECT COUNT(*) FROM t");
    tx.Run("INSERT INTO t VALUES ($1, 1)", std::to_string(count));
  };
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 10; ++i) EXPECT_OK(catalog_->Write(add_one));
    });
  }
  threads.clear();
  EXPECT_EQ(Sum(), 80);
}

TEST_P(CatalogTest, AppendersThatLockOneNameAreSerialized) {
  const auto add_one = [](Transaction& tx) {
    tx.Lock(LockMode::kExclusive, "SELECT $1", "the count");
    tx.Run("INSERT INTO t VALUES ($1, 1)", std::to_string(tx.Number("SELECT COUNT(*) FROM t")));
  };
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 10; ++i) EXPECT_OK(catalog_->Append(add_one));
    });
  }
  threads.clear();
  EXPECT_EQ(Sum(), 80);
}

TEST_P(CatalogTest, AppendersOfPostgresWaitForNeitherAWriterNorASharedLock) {
  if (GetParam() == &Sqlite) GTEST_SKIP() << "SQLite has one writer at a time";
  const auto lock = [](Transaction& tx) { tx.Lock(LockMode::kShared, "SELECT $1", "a project"); };
  ASSERT_OK(catalog_->Write([&](Transaction& writer) {
    lock(writer);
    writer.Flush();
    EXPECT_OK(catalog_->Append([&](Transaction& tx) {
      lock(tx);
      tx.Run("INSERT INTO t VALUES ('a', 1)");
    }));
  }));
  EXPECT_EQ(Sum(), 1);
}

TEST_P(CatalogTest, QueuedStatementsTakeOneRoundTripAndKeepTheirOrder) {
  Catalog::TakeCostOfThread();
  ASSERT_OK(catalog_->Append([](Transaction& tx) {
    auto before = tx.Ask<uint64_t>("SELECT COUNT(*) FROM t");
    for (int i = 0; i < 100; ++i) tx.Run("INSERT INTO t VALUES ($1, 1)", std::to_string(i));
    auto after = tx.Ask<uint64_t>("SELECT COUNT(*) FROM t");
    tx.Commit();
    EXPECT_EQ(after.First(), 100);
    EXPECT_EQ(before.First(), 0);
  }));
  EXPECT_EQ(Catalog::TakeCostOfThread().round_trips, 1);
  EXPECT_EQ(Sum(), 100);
}

TEST_P(CatalogTest, MoreThanASocketHoldsGoesBothWaysAtOnce) {
  const std::string text(100'000, 'x');
  ASSERT_OK(catalog_->Read([&](Transaction& tx) {
    std::vector<Transaction::Later<std::string>> echoes;
    echoes.reserve(600);
    while (echoes.size() < 600) echoes.push_back(tx.Ask<std::string>("SELECT $1", text));
    for (Transaction::Later<std::string>& echo : echoes) EXPECT_TRUE(echo.First() == text);
  }));
}

TEST_P(CatalogTest, AReaderSeesOneMoment) {
  ASSERT_OK(catalog_->Read([&](Transaction& reader) {
    EXPECT_EQ(reader.Number("SELECT COUNT(*) FROM t"), 0);
    std::jthread([&] {
      EXPECT_OK(catalog_->Write([](Transaction& tx) { tx.Run("INSERT INTO t VALUES ('a', 1)"); }));
    }).join();
    EXPECT_EQ(reader.Number("SELECT COUNT(*) FROM t"), 0);
  }));
  EXPECT_EQ(Sum(), 1);
}

struct Row {
  std::string k;
  std::optional<int64_t> v;

  static auto Columns() { return std::tuple(TK_COLUMN(k), TK_COLUMN(v)); }
  bool operator==(const Row&) const = default;
};

TEST_P(CatalogTest, ColumnsGoByNameAndAMissingOneIsAnError) {
  ASSERT_OK(catalog_->Write([](Transaction& tx) { tx.Insert("t", Row{"a", 7}); }));
  const auto select = [&](const std::string& columns) {
    return catalog_->Read(
        [&](Transaction& tx) { return tx.All<Row>("SELECT " + columns + " FROM t"); });
  };
  EXPECT_TRUE(Must(select("v, 5 AS other, k")) == (std::vector<Row>{{"a", 7}}));
  EXPECT_TRUE(Fails(select("k, v AS w").status(), StatusCode::kInternal, "lacks the column v"));
}

TEST_P(CatalogTest, AValueOfTheWrongTypeIsAnError) {
  const auto read_as = [&]<typename T>(const T& /*type*/, const std::string& value) {
    const auto read = [&](Transaction& tx) { tx.First<T>("SELECT " + value + " AS x"); };
    return catalog_->Read(read);
  };
  EXPECT_OK(read_as(uint32_t{}, "4294967295"));
  for (const Status& status :
       {read_as(int64_t{}, "'7'"), read_as(int64_t{}, "NULL"), read_as(std::string(), "7"),
        read_as(Hash(), "'not hex'"), read_as(uint32_t{}, "4294967296"),
        read_as(std::optional<bool>(), "2")}) {
    EXPECT_TRUE(Fails(status, StatusCode::kDataLoss, "column x holds a value of the wrong type"));
  }
}

TEST_P(CatalogTest, AnUpdateWritesOnlyTheFieldsThatItNames) {
  ASSERT_OK(catalog_->Write([](Transaction& tx) {
    tx.Run("INSERT INTO projects VALUES ('a', 100, 200, 0, 0), ('b', 300, 400, 0, 0)");
    tx.Update("projects", ProjectRow{"a", 1, 2, true}, &ProjectRow::name, &ProjectRow::quota_bytes);
    EXPECT_EQ(tx.Number("SELECT SUM(quota_bytes) FROM projects"), 402);
    EXPECT_EQ(tx.Number("SELECT SUM(stored_bytes + compress) FROM projects"), 400);
  }));
}

TEST_P(CatalogTest, TextSortsByItsBytesAndNullAndNegativeNumbersComeBack) {
  const std::vector<Row> sorted = {
      {"", 0}, {"B", INT64_MIN}, {"_", {}}, {"a", -1}, {"é", INT64_MAX}};
  ASSERT_OK(catalog_->Write([&](Transaction& tx) {
    for (const size_t i : {2, 4, 0, 3, 1}) tx.Insert("t", sorted[i]);
    EXPECT_TRUE(tx.All<Row>("SELECT * FROM t ORDER BY k") == sorted);
  }));
}

TEST_P(CatalogTest, TextIsNotCutShortAtANul) {
  ASSERT_OK(catalog_->Write([](Transaction& tx) { tx.Run("INSERT INTO t VALUES ('a', 1)"); }));
  const StatusOr<uint64_t> found = catalog_->Read([](Transaction& tx) {
    return tx.Number("SELECT v FROM t WHERE k = $1", std::string("a\0b", 3));
  });
  EXPECT_TRUE(found.ok() ? *found == 0 : absl::IsInvalidArgument(found.status()));
}

TEST_P(CatalogTest, TheTimeIsInUnixMilliseconds) {
  const int64_t now_ms = Must(catalog_->Read([](Transaction& tx) { return tx.now_ms(); }));
  EXPECT_NEAR(now_ms, std::time(nullptr) * 1000, 600'000);
}

TEST_P(CatalogTest, ACopyLeavesOutNoTableByMistake) {
  const std::string bytes = Must(catalog_->Read(CopyCatalogToFile));
  WriteWholeFile(scratch_ / "copy/catalog.db", bytes);
  const auto copy = Must(Catalog::Open(Sqlite(scratch_ / "copy")));
  std::vector<std::string> expected = {"changes",         "lineage", "pairing",  "revisions",
                                       "schema_versions", "turns",   "watchers", "whole_catalog"};
  expected.insert(expected.end(), std::begin(kContentTables), std::end(kContentTables));
  std::ranges::sort(expected);
  EXPECT_EQ(Must(copy->Read([](Transaction& tx) {
              return tx.All<std::string>(
                  "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY 1");
            })),
            expected);
}

TEST_P(CatalogTest, ANewerSchemaIsRefused) {
  ASSERT_OK(
      catalog_->Write([](Transaction& tx) { tx.Run("INSERT INTO schema_versions VALUES (99)"); }));
  catalog_.reset();
  EXPECT_TRUE(Fails(Catalog::Open(GetParam()(scratch_.path())), StatusCode::kFailedPrecondition,
                    "schema version 99"));
}

}  // namespace
}  // namespace tensorkeep::server
