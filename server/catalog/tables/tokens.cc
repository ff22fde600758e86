#include "server/catalog/tables/tokens.h"

#include "server/catalog/tables/revisions.h"

namespace tensorkeep::server {
namespace {

template <typename... Parameters>
std::vector<v1::TokenInfo> SelectTokens(Transaction& tx, std::string_view condition,
                                        const Parameters&... parameters) {
  struct Row {
    std::string id;
    std::string label;
    int64_t created_ms = 0;
    std::string project;
    v1::Right right = v1::RIGHT_UNSPECIFIED;
    static auto Columns() {
      return std::tuple(TK_COLUMN(id), TK_COLUMN(label), TK_COLUMN(created_ms), TK_COLUMN(project),
                        Column("level", &Row::right));
    }
  };
  std::vector<v1::TokenInfo> tokens;
  for (const Row& row : tx.All<Row>(
           fmt::format("SELECT id, label, created_ms, project, level FROM tokens JOIN grants ON "
                       "token = id {} ORDER BY created_ms, id, project",
                       condition),
           parameters...)) {
    if (tokens.empty() || tokens.back().id() != row.id) tokens.emplace_back();
    v1::TokenInfo& token = tokens.back();
    token.set_id(row.id);
    token.set_label(row.label);
    token.set_created_unix_ms(row.created_ms);
    v1::Grant& grant = *token.add_grants();
    grant.set_project(row.project);
    grant.set_right(row.right);
  }
  return tokens;
}

std::optional<v1::TokenInfo> OnlyToken(std::vector<v1::TokenInfo> tokens) {
  return tokens.empty() ? std::nullopt : std::optional(std::move(tokens[0]));
}

}  // namespace

void InsertToken(Transaction& tx, const v1::TokenInfo& token, const std::string& secret_sha256) {
  tx.Run("INSERT INTO tokens (id, secret_sha256, label, created_ms) VALUES ($1, $2, $3, $4)",
         token.id(), secret_sha256, token.label(), token.created_unix_ms());
  for (const v1::Grant& grant : token.grants())
    tx.Run("INSERT INTO grants (token, project, level) VALUES ($1, $2, $3)", token.id(),
           grant.project(), grant.right());
  tx.NoteChange(TokenSubject(token.id()));
}

void RemoveToken(Transaction& tx, const std::string& id) {
  tx.Run("DELETE FROM grants WHERE token = $1", id);
  tx.Run("DELETE FROM tokens WHERE id = $1", id);
  tx.NoteChange(TokenSubject(id));
}

std::string SecretHashOf(Transaction& tx, const std::string& id) {
  return tx.First<std::string>("SELECT secret_sha256 FROM tokens WHERE id = $1", id).value_or("");
}

std::optional<v1::TokenInfo> FindToken(Transaction& tx, const std::string& id) {
  return OnlyToken(SelectTokens(tx, "WHERE id = $1", id));
}

std::optional<v1::TokenInfo> FindTokenBySecret(Transaction& tx, const std::string& secret_sha256) {
  return OnlyToken(SelectTokens(tx, "WHERE secret_sha256 = $1", secret_sha256));
}

std::vector<v1::TokenInfo> ListAllTokens(Transaction& tx) { return SelectTokens(tx, ""); }

}  // namespace tensorkeep::server
