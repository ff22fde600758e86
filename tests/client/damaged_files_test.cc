// Files of each format, cut and changed at random. Those in $TENSORKEEP_CORPUS join the ones that
// are made here, and bring the formats that Tensorkeep does not write.
#include <cstdlib>

#include "client/lib/builder.h"
#include "client/transfer/file_source.h"
#include "client/transfer/pull.h"
#include "client/transfer/pull/recipe.h"
#include "client/transfer/pull/stream_output.h"
#include "tests/support/testing.h"

namespace tensorkeep {
namespace {

class DamagedFilesTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam().starts_with('.')) {
      original_ = Compose();
    } else if (const char* corpus =
                   std::getenv("TENSORKEEP_CORPUS")) {  // NOLINT(concurrency-mt-unsafe)
      original_ = ReadWholeFile(Path(corpus) / GetParam());
    } else {
      GTEST_SKIP() << "TENSORKEEP_CORPUS is unset";
    }
  }

  StatusOr<std::unique_ptr<Source>> Open(std::string_view bytes) const {
    WriteWholeFile(path_, bytes);
    return OpenPath(
        path_, {.source_order = GetParam() == "s390x/views.pt" ? std::optional(v1::BYTE_ORDER_BIG)
                                                               : std::nullopt});
  }

  static StatusOr<std::string> PullBytes(const Source& source, const OutputOptions& options) {
    TK_ASSIGN_OR_RETURN(const Recipe recipe, MakeRecipe(source, "", options));
    if (recipe.files[0].output.size() > kMiB) return Invalid("a view has grown large");
    std::string bytes;
    TK_RETURN_IF_ERROR(StreamOutput(source, recipe.files[0].output, [&](Bytes part) {
      bytes += AsText(part);
      return OkStatus();
    }));
    return bytes;
  }

  std::string original_;

 private:
  std::string Compose() const {
    const std::string values = RandomBytes(24, 1);
    CheckpointBuilder builder;
    builder.AddTensor("a", v1::DTYPE_INT16, {3, 4}, AsBytes(values));
    if (GetParam() != ".npy") builder.AddTensor("b", v1::DTYPE_FLOAT32, {6}, AsBytes(values));
    return ReadWholeFile(Must(Pull(Must(builder.Build()), path_)).path);
  }

  const TempFolder folder_;
  const Path path_ = folder_ / ("m" + GetParam().substr(GetParam().rfind('.')));
};

TEST_P(DamagedFilesTest, ACutFileIsSaidToBeCutShort) {
  const int tensors = Must(Open(original_))->manifest().blobs_size();
  // These have no end mark, so that a cut between two entries leaves a sound, smaller file. GGUF
  // may lack its last padding.
  const bool may_be_sound = GetParam().ends_with(".minidb") || GetParam().ends_with(".pb") ||
                            GetParam().ends_with(".gguf");
  int accepted = 0;
  for (size_t size = 1; size < original_.size(); size += DivideUp(original_.size(), 700)) {
    const auto cut = Open(std::string_view(original_).substr(0, size));
    if (cut.ok() && may_be_sound) {
      ++accepted;
    } else {
      EXPECT_TRUE(IsRefused(cut, "cut short")) << size;
    }
  }
  EXPECT_LT(accepted, tensors);
}

TEST_P(DamagedFilesTest, AChangedFileIsRefusedOrComesBackAsItIs) {
  const bool is_deflated = GetParam().find("deflated") != std::string::npos;
  std::mt19937_64 random(7);
  int returned = 0;
  for (int round = 0; round < 150; ++round) {
    std::string changed = original_;
    // Headers and pickles come first.
    const uint64_t reach =
        round % 2 == 0 ? changed.size() : std::min<uint64_t>(changed.size(), 500);
    for (int count = 0; count < round % 3; ++count)
      changed[Between(random, 0, reach - 1)] = static_cast<char>(Between(random, 0, 255));
    const auto source = Open(changed);
    if (!source.ok()) continue;
    const auto pulled = PullBytes(**source, {.order = v1::BYTE_ORDER_UNSPECIFIED});
    if (!pulled.ok()) continue;
    ++returned;
    EXPECT_TRUE(is_deflated || *pulled == changed) << round;
    for (const OutputOptions& options : {OutputOptions{.order = v1::BYTE_ORDER_BIG},
                                         OutputOptions{.format = "torch", .lossy = true}}) {
      const Status status = PullBytes(**source, options).status();
      EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << status;
    }
  }
  EXPECT_GE(returned, 50);
}

INSTANTIATE_TEST_SUITE_P(
    Formats, DamagedFilesTest,
    testing::Values(".pt", ".npy", ".npz", ".gguf", ".minidb", "x86/training.pt", "s390x/views.pt",
                    "s390x/script.pt", "s390x/dtypes_legacy.pt", "x86/arrays_deflated.npz",
                    "constructed/container_2018.pt", "caffe2/chunked.minidb",
                    "caffe2/strings.minidb", "caffe2/init_net.pb",
                    "public/gguf/zackshen_test-be-v3.gguf", "public/npy/npyz_structured.npy",
                    "public/npy/numpy_py3-objarr.npy", "public/onnx/burn_data_types.onnx",
                    "public/torch_legacy/gopickle_float32_proto1.pt",
                    "public/torch_legacy/gopickle_float32_proto4.pt"));

}  // namespace
}  // namespace tensorkeep
