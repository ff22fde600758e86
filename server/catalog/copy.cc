#include "server/catalog/copy.h"

#include "server/catalog/schema.h"
#include "server/catalog/sqlite/connection.h"

namespace tensorkeep::server {

void CopyCatalog(Transaction& from, Transaction& to) {
  for (const std::string_view table : kContentTables) {
    for (const SqlRow& row : from.Execute(fmt::format("SELECT * FROM {}", table), {}))
      to.Execute(InsertInto(table, row.size()), row);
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
