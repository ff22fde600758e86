#include "server/catalog/copy.h"

#include "server/catalog/schema.h"
#include "server/catalog/sqlite/connection.h"

namespace tensorkeep::server {

void CopyCatalog(Transaction& from, Transaction& to) {
  for (const std::string_view table : kContentTables) {
    const SqlResult all = from.Execute(fmt::format("SELECT * FROM {}", table), {});
    const std::string insert = InsertInto(table, all.columns);
    for (const SqlRow& row : all.rows) to.Execute(insert, row);
  }
}

StatusOr<std::string> CopyCatalogToFile(Transaction& from) {
  return MakeSqliteFile([&](SqlConnection& file) -> Status {
    Transaction to(file, from.now_ms());
    TK_RETURN_IF_ERROR(MigrateSchema(to));
    CopyCatalog(from, to);
    return to.status();
  });
}

}  // namespace tensorkeep::server
