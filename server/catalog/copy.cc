#include "server/catalog/copy.h"

#include "server/catalog/schema.h"
#include "server/catalog/sqlite/connection.h"

namespace tensorkeep::server {

void CopyCatalog(Transaction& from, Transaction& to) {
  for (const std::string_view table : kContentTables) {
    const auto result = from.Queue({fmt::format("SELECT * FROM {}", table)});
    from.Flush();
    SqlResult all = std::move(*result).value_or(SqlResult());
    const std::string insert = InsertInto(table, all.columns);
    for (SqlRow& row : all.rows) to.Queue({insert, std::move(row)});
  }
}

StatusOr<std::string> CopyCatalogToFile(Transaction& from) {
  return MakeSqliteFile([&](SqlConnection& file) -> Status {
    Transaction to(file, Access::kWrite);
    TK_RETURN_IF_ERROR(MigrateSchema(to));
    CopyCatalog(from, to);
    to.Commit();
    return to.status();
  });
}

}  // namespace tensorkeep::server
