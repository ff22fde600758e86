#include "core/http/tls_files.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <memory>
#include <system_error>

namespace tensorkeep {
namespace {

Status CheckOpenSsl(int result, std::string_view what, const std::string& path) {
  if (result == 1) return OkStatus();
  const uint64_t error = ERR_peek_error();
  const char* const reason = ERR_reason_error_string(error);
  const std::string cause = ERR_SYSTEM_ERROR(error)
                                ? std::generic_category().message(ERR_GET_REASON(error))
                                : std::string(reason == nullptr ? "unknown" : reason);
  ERR_clear_error();
  return Invalid("cannot use {} as {}: {}", path, what, cause);
}

}  // namespace

Status TlsFiles::CheckIsComplete() const {
  if (certificate.empty() != key.empty()) return Invalid("tls-cert and tls-key go together");
  if (!in_use() && !client_authorities.empty())
    return Invalid("tls-client-ca needs tls-cert and tls-key");
  return OkStatus();
}

Status TlsFiles::Check() const {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context(SSL_CTX_new(TLS_server_method()),
                                                             SSL_CTX_free);
  SSL_CTX_set_default_passwd_cb(context.get(), [](char*, int, int, void*) { return 0; });
  TK_RETURN_IF_ERROR(
      CheckOpenSsl(SSL_CTX_use_certificate_chain_file(context.get(), certificate.c_str()),
                   "a PEM certificate", certificate));
  constexpr std::string_view kKey = "the certificate's PEM key, without a password";
  TK_RETURN_IF_ERROR(CheckOpenSsl(
      SSL_CTX_use_PrivateKey_file(context.get(), key.c_str(), SSL_FILETYPE_PEM), kKey, key));
  TK_RETURN_IF_ERROR(CheckOpenSsl(SSL_CTX_check_private_key(context.get()), kKey, key));
  if (client_authorities.empty()) return OkStatus();
  return CheckOpenSsl(SSL_CTX_load_verify_file(context.get(), client_authorities.c_str()),
                      "PEM certificates of authorities", client_authorities);
}

}  // namespace tensorkeep
