// Saves a tensor and an object of the program's own type to $TENSORKEEP_SERVER, and loads them
// back.
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "client/lib/builder.h"
#include "client/lib/client.h"

namespace tk = tensorkeep;

namespace {

struct DataCursor {
  uint64_t samples_seen = 0;
};

tk::Serializer<DataCursor> CursorSerializer() {
  return {
      .type_name = "example.DataCursor",
      .max_size = [](const DataCursor&) { return sizeof(uint64_t); },
      .serialize =
          [](const DataCursor& cursor) {
            std::string bytes;
            tk::AppendLittle(cursor.samples_seen, bytes);
            return bytes;
          },
      .deserialize =
          [](tk::Bytes bytes) { return DataCursor{tk::ByteReader(bytes).TakeLittle<uint64_t>()}; },
  };
}

tk::Status Run() {
  const tk::Client client;
  tk::SerializerRegistry registry;
  TK_RETURN_IF_ERROR(registry.Register(CursorSerializer()));

  std::vector<float> weights(size_t{1024} * 768);
  std::iota(weights.begin(), weights.end(), 0.0F);
  const DataCursor cursor = {.samples_seen = 4096};

  // The builder borrows the program's memory, and the save sends it without a copy.
  tk::CheckpointBuilder builder;
  builder.AddTensor("weights", tk::v1::DTYPE_FLOAT32, {1024, 768},
                    std::as_bytes(std::span(weights)));
  builder.AddObject("cursor", cursor, registry);

  TK_ASSIGN_OR_RETURN(const tk::v1::Manifest manifest, builder.Describe());
  TK_ASSIGN_OR_RETURN(const tk::v1::EstimateResponse estimate,
                      client.Estimate("example", manifest));
  fmt::print("at most {} bytes; fits: {}\n", estimate.total().max_stored_bytes(), estimate.fits());

  TK_ASSIGN_OR_RETURN(const tk::MemorySource source, builder.Build());
  TK_ASSIGN_OR_RETURN(const tk::SaveResult saved, client.Save("example", source));

  // Column 2 of rows 10 and 11, in this machine's byte order.
  TK_ASSIGN_OR_RETURN(const auto checkpoint, client.Open(saved.checkpoint.name()));
  std::vector<float> column(2);
  TK_RETURN_IF_ERROR(checkpoint->Load(
      {"weights", std::as_writable_bytes(std::span(column)), tk::Box{{10, 2}, {2, 1}}}));
  TK_ASSIGN_OR_RETURN(const DataCursor loaded,
                      checkpoint->LoadObject<DataCursor>("cursor", registry));
  fmt::print("{}: {} {}, after {} samples\n", saved.checkpoint.name(), column[0], column[1],
             loaded.samples_seen);
  return tk::OkStatus();
}

}  // namespace

int main() {
  const tk::Status status = Run();
  if (!status.ok()) fmt::print(stderr, "{}\n", status.ToString());
  return status.ok() ? 0 : 1;
}
