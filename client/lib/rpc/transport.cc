#include "client/lib/rpc/transport.h"

#include <algorithm>
#include <mutex>
#include <vector>

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>

#include "client/lib/rpc/bulk_channels.h"
#include "client/lib/rpc/spread.h"
#include "core/base/limits.h"
#include "core/config/address.h"
#include "core/config/text_file.h"
#include "core/wire/busy.h"
#include "core/wire/byte_buffer.h"
#include "core/wire/raw_calls.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {
namespace {

class ClientCall final : public wire::Stream {
 public:
  ClientCall(grpc::Channel& channel, const std::string& path, grpc::ClientContext& context,
             bool duplex)
      : stream_(wire::StartRawCall(channel, path, context)), duplex_(duplex) {}

  Status Send(const google::protobuf::Message& message, const wire::Payload* payload) override {
    TK_ASSIGN_OR_RETURN(const grpc::ByteBuffer buffer, wire::Encode(message, payload));
    if (stream_->Write(buffer)) return OkStatus();
    ended_ = true;
    return Error(StatusCode::kCancelled, "the call has ended");
  }

  StatusOr<bool> Receive(google::protobuf::Message& message, wire::Payload* payload) override {
    grpc::ByteBuffer buffer;
    if (!duplex_) CloseSendingSide();
    if (!Read(buffer)) return false;
    TK_RETURN_IF_ERROR(wire::Decode(buffer, message, payload));
    return true;
  }

  void WaitForTurn() { stream_->WaitForInitialMetadata(); }

  // Whether the server or the network has ended the call.
  bool ended() const { return ended_; }

  Status Finish() {
    CloseSendingSide();
    for (grpc::ByteBuffer unwanted; Read(unwanted);) unwanted.Clear();
    const grpc::Status status = stream_->Finish();
    return {static_cast<StatusCode>(status.error_code()), status.error_message()};
  }

 private:
  void CloseSendingSide() {
    if (!std::exchange(sent_all_, true)) stream_->WritesDone();
  }

  bool Read(grpc::ByteBuffer& buffer) {
    drained_ = drained_ || !stream_->Read(&buffer);
    ended_ |= drained_;
    return !drained_;
  }

  const std::unique_ptr<wire::RawClientStream> stream_;
  const bool duplex_;
  bool sent_all_ = false;
  bool drained_ = false;
  bool ended_ = false;
};

using ChannelCredentials = std::shared_ptr<grpc::ChannelCredentials>;

StatusOr<std::string> ReadPem(const std::string& path) {
  if (path.empty()) return "";
  TK_ASSIGN_OR_RETURN(std::string text, ReadTextFile(path));
  if (!absl::StrContains(text, "-----BEGIN ")) return Invalid("{} is not a PEM file", path);
  return text;
}

StatusOr<ChannelCredentials> ChannelCredentialsOf(const Credentials& credentials) {
  if (credentials.tls_cert.empty() != credentials.tls_key.empty())
    return Invalid("tls-cert and tls-key go together");
  if (!credentials.uses_tls()) return grpc::InsecureChannelCredentials();
  grpc::SslCredentialsOptions pem;
  TK_ASSIGN_OR_RETURN(pem.pem_root_certs, ReadPem(credentials.tls_ca));
  TK_ASSIGN_OR_RETURN(pem.pem_cert_chain, ReadPem(credentials.tls_cert));
  TK_ASSIGN_OR_RETURN(pem.pem_private_key, ReadPem(credentials.tls_key));
  return grpc::SslCredentials(pem);
}

// A path that does not exist may be a token given by mistake, so the error does not quote it.
StatusOr<std::string> ReadTokenFile(const std::string& path) {
  if (Os::Real().Stat(path).ok()) return ReadTextFile(path);
  return Invalid(
      "token-file (or TENSORKEEP_TOKEN_FILE) names no file that can be read; it takes a path, and "
      "the token itself goes in token (or TENSORKEEP_TOKEN)");
}

// Returns the value of the authorization header, or "" if there is no token.
StatusOr<std::string> AuthorizationOf(const Credentials& credentials,
                                      std::span<const std::string> addresses) {
  std::string token = credentials.token;
  if (token.empty() && !credentials.token_file.empty()) {
    TK_ASSIGN_OR_RETURN(token, ReadTokenFile(credentials.token_file));
  }
  absl::StripAsciiWhitespace(&token);
  if (token.empty()) return "";
  if (token.size() > kMaxNameBytes || !std::ranges::all_of(token, absl::ascii_isgraph))
    return Invalid("the token must be one word of ASCII, of at most {} bytes", kMaxNameBytes);
  for (const std::string& address : addresses) {
    if (credentials.uses_tls() || credentials.insecure || IsLoopback(address)) continue;
    return Invalid("the token would travel to {} without TLS; set tls or tls-ca, or else insecure",
                   address);
  }
  return "Bearer " + token;
}

enum class Link : uint8_t { kNear, kDistant };

std::shared_ptr<grpc::Channel> NewChannel(const std::string& address,
                                          const ChannelCredentials& credentials, Link link) {
  grpc::ChannelArguments arguments;
  // gRPC can fit the window to the link's bandwidth and delay. On a fast link with no delay, that
  // only costs memory and time.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, link == Link::kDistant ? 1 : 0);
  arguments.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, wire::kLookaheadBytes);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // Give each channel its own connection. By default, channels with equal arguments share one.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Calls go to all of a name's addresses that answer, in turn.
  arguments.SetLoadBalancingPolicyName("round_robin");
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 5000);
  // Ignore the environment's HTTP proxy, which is meant for the web and not for a storage server.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // gRPC's own retries would hold on to sent messages.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Despite its name, this argument is the timeout of one attempt to connect.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5000);
  const auto keepalive_ms = static_cast<int>(wire::kKeepalive.count());
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, keepalive_ms);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, keepalive_ms);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

// Whether the call ended in one of the two ways in which nginx ends a request whose body is past
// its limit. The reset can have other causes too.
bool MayBeProxysBodyLimit(const Status& status) {
  return absl::EndsWith(status.message(), "RST_STREAM with error code 2") ||
         absl::EndsWith(status.message(), "http2 header with status: 413");
}

BulkChannels::Outcome OutcomeOf(const google::protobuf::Descriptor& request, const Status& status) {
  using enum BulkChannels::Outcome;
  if (wire::IsBusy(status)) return kRefusedAsBusy;
  if (status.GetPayload(Transport::kAnsweredByServerPayload)) return kRefusedAsNotReady;
  return &request == v1::WriteRequest::descriptor() ? kSentData : kOther;
}

using Microseconds = std::chrono::microseconds;

// A connection moves one window for each round trip, and both the server and the kernel's TCP
// buffers bound that window. So a link with a long delay needs more connections.
int StreamFactorFor(Microseconds round_trip) {
  constexpr Microseconds kDelayForEachMultiple = std::chrono::milliseconds(6);
  constexpr int64_t kMostFactor = 4;
  return static_cast<int>(
      std::clamp<int64_t>(1 + round_trip / kDelayForEachMultiple, 1, kMostFactor));
}

// A transport to one HOST:PORT, whose host may resolve to several servers.
class GrpcTransport final : public Transport {
 public:
  GrpcTransport(const std::string& address, int bulk_connections,
                const ChannelCredentials& credentials, std::string authorization)
      : bulk_connections_(bulk_connections),
        authorization_(std::move(authorization)),
        control_(NewChannel(address, credentials, Link::kNear)),
        near_bulk_([=] { return NewChannel(address, credentials, Link::kNear); }),
        distant_bulk_([=] { return NewChannel(address, credentials, Link::kDistant); }) {}

  int stream_factor() const override {
    const std::scoped_lock lock(mutex_);
    return StreamFactorFor(round_trip_.value_or(Microseconds(0)));
  }

  Status Call(const google::protobuf::Descriptor& request, const CallOptions& options,
              absl::FunctionRef<Status(wire::Stream&)> body) override {
    if (!options.bulk) return CallOn(*control_, request, options, body);
    const int factor = stream_factor();
    BulkChannels& channels = factor > 1 ? distant_bulk_ : near_bulk_;
    const auto channel = channels.Take(static_cast<size_t>(bulk_connections_) * factor);
    Status status = CallOn(*channel, request, options, body);
    channels.Return(channel, OutcomeOf(request, status));
    return status;
  }

 private:
  Status CallOn(grpc::Channel& channel, const google::protobuf::Descriptor& request,
                const CallOptions& options, absl::FunctionRef<Status(wire::Stream&)> body) {
    const grpc_connectivity_state state = channel.GetState(/*try_to_connect=*/false);
    // A channel that has failed rejects calls at once, so gRPC never polls it and never notices
    // that the server is back. Waiting on the channel polls it.
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE) {
      channel.WaitForConnected(std::chrono::system_clock::now() + std::chrono::milliseconds(250));
    }
    grpc::ClientContext context;
    if (!authorization_.empty()) context.AddMetadata("authorization", authorization_);
    if (options.timeout) context.set_deadline(std::chrono::system_clock::now() + *options.timeout);
    const std::stop_callback cancel(options.stop, [&] { context.TryCancel(); });

    const std::string path = wire::MethodPath(request);
    const auto start = std::chrono::steady_clock::now();
    ClientCall call(channel, path, context, options.duplex);
    if (options.wait_for_turn) call.WaitForTurn();
    Status own = body(call);
    if (!own.ok() && !call.ended()) {
      context.TryCancel();
      call.Finish().IgnoreError();
      return own;
    }
    Status remote = call.Finish();
    if (!options.bulk && state == GRPC_CHANNEL_READY)
      NoteRoundTrip(std::chrono::steady_clock::now() - start, context);
    wire::RecognizeBusy(remote);
    if (absl::IsUnavailable(remote) &&
        context.GetServerTrailingMetadata().contains(wire::kRequestIdKey))
      remote.SetPayload(kAnsweredByServerPayload, {});
    // A server that is short of memory resets the stream, which gRPC reports as RESOURCE_EXHAUSTED.
    // That does not mean that the save is too large, so make it retryable.
    const bool reset =
        absl::IsResourceExhausted(remote) && absl::StrContains(remote.message(), "RST_STREAM");
    if (reset || (absl::IsCancelled(remote) && !options.stop.stop_requested())) {
      return Error(StatusCode::kUnavailable, "the server broke off the call");
    }
    if (MayBeProxysBodyLimit(remote)) {
      return Error(
          remote.code(),
          "the call was cut off ({}); if a proxy is in front of the server, lift its limit "
          "on a request's size, which in nginx is `client_max_body_size 0;`",
          MessageOf(remote));
    }
    // A server may answer OK before it has been sent everything.
    return !remote.ok() || absl::IsCancelled(own) ? remote : own;
  }

  // Load only ever adds to a call's time, so the shortest is the best measure of the link.
  void NoteRoundTrip(std::chrono::steady_clock::duration call_time,
                     const grpc::ClientContext& context) {
    const auto& trailers = context.GetServerTrailingMetadata();
    const auto found = trailers.find(wire::kServerTimeKey);
    uint32_t on_server = 0;
    if (found == trailers.end() ||
        !absl::SimpleAtoi({found->second.data(), found->second.size()}, &on_server))
      return;
    const auto rest = duration_cast<Microseconds>(call_time) - Microseconds(on_server);
    const std::scoped_lock lock(mutex_);
    round_trip_ = std::min(round_trip_.value_or(rest), rest);
  }

  const int bulk_connections_;
  const std::string authorization_;
  const std::shared_ptr<grpc::Channel> control_;
  BulkChannels near_bulk_;
  BulkChannels distant_bulk_;

  mutable std::mutex mutex_;
  std::optional<Microseconds> round_trip_;
};

}  // namespace

StatusOr<std::unique_ptr<Transport>> Transport::Create(const std::string& servers,
                                                       int bulk_connections,
                                                       const Credentials& credentials) {
  wire::KeepGrpcRunning();
  const std::vector<std::string> addresses = SplitAddresses(servers);
  if (addresses.empty()) return CheckAddress(servers);
  TK_ASSIGN_OR_RETURN(const ChannelCredentials channel_credentials,
                      ChannelCredentialsOf(credentials));
  TK_ASSIGN_OR_RETURN(const std::string authorization, AuthorizationOf(credentials, addresses));
  std::vector<std::unique_ptr<Transport>> each;
  each.reserve(addresses.size());
  for (const std::string& address : addresses) {
    each.push_back(std::make_unique<GrpcTransport>(address, bulk_connections, channel_credentials,
                                                   authorization));
  }
  return SpreadOver(std::move(each));
}

}  // namespace tensorkeep
