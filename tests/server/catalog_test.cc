#include "server/catalog/catalog.h"

#include <thread>

#include "server/catalog/sqlite/connection.h"
#include "tests/support/testing.h"

namespace tensorkeep::server {
namespace {

using OpenCatalog = StatusOr<std::unique_ptr<Catalog>> (*)(const Path& scratch);

// Every SQL driver must pass this suite.
class CatalogTest : public testing::TestWithParam<OpenCatalog> {
 protected:
  CatalogTest() {
    Must(catalog_->Write(
        [](Transaction& tx) { tx.Run("CREATE TABLE t (k TEXT PRIMARY KEY, v BIGINT)"); }));
  }

  uint64_t Sum() {
    return Must(catalog_->Read([](Transaction& tx) { return tx.Number("SELECT SUM(v) FROM t"); }));
  }

  TempFolder scratch_;
  std::unique_ptr<Catalog> catalog_ = Must(GetParam()(scratch_.path()));
};

INSTANTIATE_TEST_SUITE_P(Sqlite, CatalogTest, testing::Values([](const Path& scratch) {
                           return Catalog::Open(SqliteDatabase(Os::Real(), scratch / "catalog.db"));
                         }));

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

TEST_P(CatalogTest, ANewerSchemaIsRefused) {
  ASSERT_OK(
      catalog_->Write([](Transaction& tx) { tx.Run("INSERT INTO schema_versions VALUES (99)"); }));
  catalog_.reset();
  EXPECT_TRUE(
      Fails(GetParam()(scratch_.path()), StatusCode::kFailedPrecondition, "schema version 99"));
}

}  // namespace
}  // namespace tensorkeep::server
