#include "client/gateway/gateway.h"

#include "client/cli/command.h"
#include "client/cli/table.h"
#include "core/base/stop.h"
#include "core/tensor/cast.h"
#include "core/tensor/dtype.h"

namespace tensorkeep::cli {
namespace {

Status RunGateway(const Invocation& call) {
  TK_ASSIGN_OR_RETURN(const auto order, call.Parse("--byte-order", ParseByteOrder));
  TK_ASSIGN_OR_RETURN(const auto cast, call.Parse("--cast", ParseDtype));
  if (cast && !IsCastable(*cast))
    return UsageError(Invalid("--cast takes a real floating-point type"));
  const GatewayOptions options = {
      .listen = call.Get("--listen", "127.0.0.1:7472"),
      .tls = {call.Get("--tls-cert"), call.Get("--tls-key"), call.Get("--tls-client-ca")},
      .insecure = call.Has("--insecure"),
      .server = call.client_options,
      .variant = {.cast = cast.value_or(v1::DTYPE_UNSPECIFIED),
                  .order = order.value_or(kNativeOrder),
                  .order_is_asked = order.has_value(),
                  .model = call.Get("--model")},
      .log = [](const std::string& message) { PrintNote(message); },
      .stop = call.stop};
  const StatusOr<std::unique_ptr<HttpServer>> gateway = StartGateway(options);
  if (!gateway.ok())
    return absl::IsInvalidArgument(gateway.status()) ? UsageError(gateway.status())
                                                     : gateway.status();
  PrintNote(fmt::format("listening on {} (set HF_ENDPOINT to this)", (*gateway)->url()));
  while (SleepFor(std::chrono::hours(1), call.stop).ok()) {
  }
  return OkStatus();
}

}  // namespace

Command GatewayCommand() {
  return {
      "gateway",
      "Serve checkpoints as models, to programs that read from the Hugging Face Hub",
      {{"--listen", "Default: 127.0.0.1:7472", "HOST:PORT"},
       {"--byte-order", "For GGUF and PyTorch files: native, little, big or source", "ORDER"},
       {"--cast", "Serve the floating-point weights in this type", "DTYPE"},
       {"--model", "Where a state holds several models, serve this one", "PATH"},
       {"--tls-cert", "The gateway's certificate chain, as PEM", "FILE"},
       {"--tls-key", "Its private key, as PEM", "FILE"},
       {"--tls-client-ca", "Admit only callers with a certificate from these authorities", "FILE"},
       {"--insecure",
        "Allow other users without tokens, and addresses beyond loopback without TLS"}},
      {"gateway --listen 127.0.0.1:7472", "gateway --cast bf16 --byte-order big"},
      RunGateway};
}

}  // namespace tensorkeep::cli
