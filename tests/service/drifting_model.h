// bfloat16 weights of which a few change in each step, as in reinforcement learning.
#pragma once

#include <random>

#include "tests/service/fixture.h"

namespace tensorkeep {

class DriftingModel {
 public:
  // The tensors have these sizes in bytes, and names that sort in that order.
  explicit DriftingModel(const std::vector<uint64_t>& sizes, uint64_t seed = 1) : random_(seed) {
    for (const uint64_t size : sizes) {
      std::string bytes = RandomBytes(size, random_());
      // Few exponents, as trained weights have, and no NaN.
      for (size_t high = 1; high < size; high += 2)
        bytes[high] = static_cast<char>((bytes[high] & 0x81) | 0x3C);
      tensors_[fmt::format("w{:02}", tensors_.size())] = std::move(bytes);
    }
  }

  // Moves about one weight in `period` to a neighbouring value.
  void Step(uint64_t period = 100) {
    for (auto& [name, bytes] : tensors_) {
      for (size_t at = 2 * (random_() % period); at < bytes.size();
           at += 2 * Between(random_, 1, 2 * period - 1)) {
        std::byte* const word = &AsMutableBytes(bytes)[at];
        StoreLittle(static_cast<uint16_t>(LoadLittle<uint16_t>(word) + (random_() & 2) - 1), word);
      }
    }
  }

  // Little-endian.
  Tensors& tensors() { return tensors_; }

  uint64_t bytes() const {
    uint64_t total = 0;
    for (const auto& [name, bytes] : tensors_) total += bytes.size();
    return total;
  }

  // Borrows the tensors.
  static MemorySource AsSource(const Tensors& tensors,
                               v1::ByteOrder order = v1::BYTE_ORDER_LITTLE) {
    CheckpointBuilder builder(order);
    for (const auto& [name, bytes] : tensors)
      builder.AddTensor(name, v1::DTYPE_BFLOAT16, {bytes.size() / 2}, AsBytes(bytes));
    return Must(builder.Build());
  }

  static std::vector<LoadTarget> TargetsOf(Tensors& tensors) {
    std::vector<LoadTarget> targets;
    for (auto& [name, bytes] : tensors) targets.push_back({name, AsMutableBytes(bytes)});
    return targets;
  }

  static Tensors BigEndian(Tensors tensors) {
    for (auto& [name, bytes] : tensors) bytes = ReverseEach(bytes, 2);
    return tensors;
  }

 private:
  std::mt19937_64 random_;
  Tensors tensors_;
};

class DriftingTest : public ServiceTest {
 protected:
  StatusOr<SaveResult> Publish(const std::string& name = "r",
                               const SaveOptions& options = {.delta = true}) {
    return client_.Save(name, DriftingModel::AsSource(model_.tensors()), options);
  }

  StatusOr<Tensors> LoadModel(const std::string& name,
                              v1::ByteOrder order = v1::BYTE_ORDER_LITTLE) {
    Tensors loaded;
    TK_ASSIGN_OR_RETURN(const auto checkpoint, client_.Open(name));
    for (const Entry& entry : ListEntries(checkpoint->manifest()))
      loaded[std::string(entry.name)].resize(entry.bytes);
    TK_RETURN_IF_ERROR(checkpoint->Load(DriftingModel::TargetsOf(loaded), {.order = order}));
    return loaded;
  }

  // Two segments.
  DriftingModel model_{{2 * kMiB + 1000, 100, 300 * kKiB, 3 * kMiB}};
};

}  // namespace tensorkeep
