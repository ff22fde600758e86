#include <absl/strings/str_join.h>

#include "client/cli/command.h"
#include "client/cli/describe.h"
#include "client/cli/table.h"

namespace tensorkeep::cli {
namespace {

// Indexed by v1::Right.
constexpr const char* kRightNames[] = {"", "read", "write", "admin"};

std::string NameOfRight(v1::Right right) {
  return v1::Right_IsValid(right) ? kRightNames[right] : "unknown";
}

StatusOr<v1::Grant> ParseGrant(const std::string& text) {
  const size_t equals = text.find('=');
  for (const v1::Right right : {v1::RIGHT_READ, v1::RIGHT_WRITE, v1::RIGHT_ADMIN}) {
    if (equals == std::string::npos || text.substr(equals + 1) != NameOfRight(right)) continue;
    v1::Grant grant;
    grant.set_project(text.substr(0, equals));
    grant.set_right(right);
    return grant;
  }
  return UsageError(Invalid("--grant: {} is not PROJECT=read, write or admin", Quoted(text)));
}

std::string FormatGrants(const v1::TokenInfo& token) {
  return absl::StrJoin(token.grants(), " ", [](std::string* out, const v1::Grant& grant) {
    *out += grant.project() + "=" + NameOfRight(grant.right());
  });
}

JsonObject TokenAsJson(const v1::TokenInfo& token) {
  JsonObject grants;
  for (const v1::Grant& grant : token.grants())
    grants.Add(grant.project(), NameOfRight(grant.right()));
  return JsonObject().Add("id", token.id()).Add("label", token.label()).Add("grants", grants);
}

Status CreateToken(const Invocation& call) {
  std::vector<v1::Grant> grants;
  for (const std::string& text : call.All("--grant")) {
    TK_ASSIGN_OR_RETURN(grants.emplace_back(), ParseGrant(text));
  }
  TK_ASSIGN_OR_RETURN(const NewToken token, call.client.CreateToken(call.Get("--create"), grants));
  if (call.json) {
    PrintJson(TokenAsJson(token.info).Add("token", token.secret));
  } else {
    PrintNote(fmt::format("created token {} with {}; it is shown only now", token.info.id(),
                          FormatGrants(token.info)));
    PrintLine(token.secret);
  }
  return OkStatus();
}

Status RevokeToken(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const v1::RevokeTokenResponse revoked,
                      call.client.RevokeToken(call.Get("--revoke")));
  if (call.json) {
    PrintJson(TokenAsJson(revoked.token()));
  } else {
    Say("revoked token {} ({})", revoked.token().id(), revoked.token().label());
  }
  return OkStatus();
}

Status RunTokens(const Invocation& call) {
  if (call.Has("--create") != call.Has("--grant") || (call.Has("--create") && call.Has("--revoke")))
    return UsageError(Invalid("give --create with at least one --grant, or --revoke, or neither"));
  if (call.Has("--create")) return CreateToken(call);
  if (call.Has("--revoke")) return RevokeToken(call);

  TK_ASSIGN_OR_RETURN(const std::vector<v1::TokenInfo> tokens, call.client.ListTokens());
  std::vector<JsonObject> list;
  Table table({"ID", "LABEL", "CREATED", "GRANTS"});
  for (const v1::TokenInfo& token : tokens) {
    list.push_back(TokenAsJson(token));
    table.Add(
        {token.id(), token.label(), FormatTime(token.created_unix_ms()), FormatGrants(token)});
  }
  call.json ? PrintJson(list) : table.Print();
  return OkStatus();
}

}  // namespace

Command TokensCommand() {
  return {"tokens",
          "List the tokens that you manage, or create or revoke one",
          {{"--create", "Print a new token; the label says whose it is", "LABEL"},
           {"--grant...", "Its right to a project, or with * to all: read, write or admin",
            "PROJECT=RIGHT"},
           {"--revoke", "End this token", "ID"}},
          {"tokens", "tokens --create trainer --grant team=write --grant base=read > trainer.token",
           "tokens --revoke 3f2a9c0e5b7d41c8"},
          RunTokens};
}

}  // namespace tensorkeep::cli
