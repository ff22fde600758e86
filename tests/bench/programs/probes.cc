#include "tests/bench/programs/probes.h"

#include <openssl/ssl.h>
#include <unistd.h>

#include <future>

#include "core/base/buffer_pool.h"
#include "core/base/hash.h"
#include "core/base/parallel.h"
#include "tests/bench/programs/sockets.h"

namespace tensorkeep::bench {

namespace {

constexpr uint64_t kFileBytes = 64 * kMiB;
// What stays in the CPU's cache between its copy and its hash.
constexpr uint64_t kStepBytes = 256 * kKiB;

template <typename Span>
Span PartOf(Span bytes, uint64_t start, uint64_t most) {
  return bytes.subspan(start, std::min(most, bytes.size() - start));
}

Status ForEachFile(uint64_t size, int threads, absl::FunctionRef<Status(uint64_t)> work) {
  return ParallelFor(DivideUp(size, kFileBytes), threads, {},
                     [&](size_t number, const std::stop_token&) { return work(number); });
}

// One end of a connection, with TLS if there is a context.
class End {
 public:
  End(int socket, SSL_CTX* context, void (*choose_side)(SSL*)) : socket_(socket) {
    if (context == nullptr) return;
    tls_ = SSL_new(context);
    SSL_set_fd(tls_, socket);
    choose_side(tls_);
  }
  End(const End&) = delete;
  End& operator=(const End&) = delete;
  ~End() {
    SSL_free(tls_);
    close(socket_);
  }

  bool Send(Bytes bytes) const {
    const int size = static_cast<int>(bytes.size());
    return size == (tls_ != nullptr ? SSL_write(tls_, bytes.data(), size)
                                    : send(socket_, bytes.data(), size, MSG_NOSIGNAL));
  }

  bool Receive(MutableBytes into) const {
    while (!into.empty()) {
      const int size = static_cast<int>(into.size());
      const int64_t count =
          tls_ != nullptr ? SSL_read(tls_, into.data(), size) : recv(socket_, into.data(), size, 0);
      if (count <= 0) return false;
      into = into.subspan(count);
    }
    return true;
  }

 private:
  const int socket_;
  SSL* tls_ = nullptr;
};

// Returns the sum of the steps' hashes. The receiver writes each step only after it was sent.
Hash SendAll(const End& end, Bytes bytes) {
  Hash sum;
  for (uint64_t at = 0; at < bytes.size(); at += kStepBytes) {
    sum += HashOf(PartOf(bytes, at, kStepBytes));
    if (!end.Send(PartOf(bytes, at, kStepBytes))) break;
  }
  return sum;
}

Hash ReceiveAll(const End& end, MutableBytes bytes) {
  Hash sum;
  for (uint64_t at = 0; at < bytes.size() && end.Receive(PartOf(bytes, at, kStepBytes));
       at += kStepBytes)
    sum += HashOf(PartOf(bytes, at, kStepBytes));
  return sum;
}

}  // namespace

Status SaveThroughMemory(Bytes state, const Path& folder) {
  std::vector<std::unique_ptr<File>> files(DivideUp(state.size(), kFileBytes));
  TK_RETURN_IF_ERROR(ForEachFile(state.size(), 4, [&](uint64_t number) -> Status {
    const Bytes share = PartOf(state, number * kFileBytes, kFileBytes);
    TK_ASSIGN_OR_RETURN(files[number],
                        Os::Real().Open(folder / std::to_string(number), OpenMode::kCreateDirect));
    TK_RETURN_IF_ERROR(files[number]->Allocate(share.size()));
    const PooledBuffer buffer(4 * kMiB);
    for (uint64_t start = 0; start < share.size(); start += buffer.bytes().size()) {
      const Bytes block = PartOf(share, start, buffer.bytes().size());
      for (uint64_t at = 0; at < block.size(); at += kStepBytes) {
        const Bytes step = PartOf(block, at, kStepBytes);
        const Hash sent = HashOf(step);
        CopyBytes(step, buffer.bytes().subspan(at));
        if (HashOf(buffer.bytes().subspan(at, step.size())) != sent) return Damaged("a bad copy");
      }
      TK_RETURN_IF_ERROR(
          files[number]->WriteAt(start, buffer.bytes().first(RoundUp(block.size(), kBlockBytes))));
    }
    return OkStatus();
  }));
  for (const std::unique_ptr<File>& file : files) TK_RETURN_IF_ERROR(file->Sync());
  return Os::Real().SyncDirectory(folder);
}

Status ReadIntoPlace(MutableBytes state, const Path& folder) {
  return ForEachFile(state.size(), 4, [&](uint64_t number) -> Status {
    const MutableBytes share = PartOf(state, number * kFileBytes, kFileBytes);
    TK_ASSIGN_OR_RETURN(const auto file,
                        Os::Real().Open(folder / std::to_string(number), OpenMode::kRead));
    for (uint64_t at = 0; at < share.size(); at += kStepBytes) {
      TK_RETURN_IF_ERROR(file->ReadAt(at, PartOf(share, at, kStepBytes)));
      HashOf(PartOf(share, at, kStepBytes));
    }
    return OkStatus();
  });
}

Status SendOverSockets(MutableBytes state, const std::string& certificate, const std::string& key) {
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> tls(nullptr, SSL_CTX_free);
  if (!certificate.empty()) {
    tls.reset(SSL_CTX_new(TLS_method()));
    if (SSL_CTX_use_certificate_chain_file(tls.get(), certificate.c_str()) != 1 ||
        SSL_CTX_use_PrivateKey_file(tls.get(), key.c_str(), SSL_FILETYPE_PEM) != 1)
      return Invalid("cannot read {} or {}", certificate, key);
    // The cheapest cipher, and few system calls.
    SSL_CTX_set_ciphersuites(tls.get(), "TLS_AES_128_GCM_SHA256");
    SSL_CTX_set_read_ahead(tls.get(), 1);
    SSL_CTX_set_default_read_buffer_len(tls.get(), kStepBytes);
  }
  constexpr int kStreams = 2;
  const uint64_t share_bytes = DivideUp(state.size(), kStreams);
  return ParallelFor(kStreams, kStreams, {}, [&](size_t number, const std::stop_token&) -> Status {
    const MutableBytes share = PartOf(state, number * share_bytes, share_bytes);
    const Listener listener;
    const End client(ConnectTo(listener.port), tls.get(), SSL_set_connect_state);
    const End server(listener.Accept(), tls.get(), SSL_set_accept_state);
    std::future<Hash> sent = std::async(std::launch::async, [&] { return SendAll(server, share); });
    const Hash received = ReceiveAll(client, share);
    return received == sent.get() ? OkStatus() : Damaged("the bytes changed on the way");
  });
}

}  // namespace tensorkeep::bench
