#include "client/transfer/diff/diff.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>

#include "client/formats/io/entry_reader.h"
#include "client/lib/progress_meter.h"
#include "client/transfer/diff/bytes.h"
#include "client/transfer/diff/state.h"
#include "core/base/buffer_pool.h"
#include "core/base/parallel.h"
#include "core/base/stop.h"
#include "core/base/text.h"
#include "core/manifest/view.h"
#include "core/tensor/cast.h"
#include "core/tensor/dtype.h"

namespace tensorkeep {
namespace {

using Kind = DtypeInfo::Kind;
// Wide enough for the exact difference of two 64-bit integers.
using Number = std::complex<long double>;

bool IsNumeric(const DtypeInfo& info) {
  return info.kind != Kind::kPacked && info.kind != Kind::kBlock && info.kind != Kind::kBytes;
}

// Little-endian values of one dtype, as numbers.
class Numbers {
 public:
  Numbers(const DtypeInfo& info, Bytes values) : info_(info), values_(values) {
    if (!info.format || !info.format->has_sign) return;
    // Cast a complex number as two floats of half its size.
    const int width = info.format->bytes();
    v1::Dtype part = info.dtype;
    if (info.kind == Kind::kComplex)
      part = width == 2 ? v1::DTYPE_FLOAT16 : (width == 4 ? v1::DTYPE_FLOAT32 : v1::DTYPE_FLOAT64);
    doubles_ = PooledBuffer(values.size() / width * sizeof(double));
    Cast(part, values, v1::DTYPE_FLOAT64, doubles_.bytes());
  }

  Bytes BytesAt(uint64_t i) const {
    return values_.subspan(i * info_.unit_bytes, info_.unit_bytes);
  }

  Number operator[](uint64_t i) const {
    if (info_.kind == Kind::kComplex) return {DoubleAt(2 * i), DoubleAt(2 * i + 1)};
    if (!doubles_.bytes().empty()) return DoubleAt(i);
    uint64_t bits = 0;
    for (int shift = 0; const std::byte byte : BytesAt(i))
      bits |= std::to_integer<uint64_t>(byte) << (8 * shift++);
    if (info_.format)
      return bits == 0xFF ? NAN : std::ldexp(1.0, static_cast<int>(bits) - info_.format->bias);
    if (info_.kind != Kind::kSigned) return static_cast<long double>(bits);
    const uint32_t unused = 64 - 8 * info_.unit_bytes;
    return static_cast<long double>(static_cast<int64_t>(bits << unused) >> unused);
  }

  // Leaves out the values that are not finite.
  long double SumOfSquares() const {
    const bool has_doubles = !doubles_.bytes().empty();
    const uint64_t count =
        has_doubles ? doubles_.bytes().size() / sizeof(double) : values_.size() / info_.unit_bytes;
    long double sum = 0;
    for (uint64_t i = 0; i < count; ++i) {
      const long double value = has_doubles ? DoubleAt(i) : (*this)[i].real();
      if (std::isfinite(value)) sum += value * value;
    }
    return sum;
  }

 private:
  double DoubleAt(uint64_t i) const {
    return std::bit_cast<double>(LoadLittle<uint64_t>(&doubles_.bytes()[i * sizeof(double)]));
  }

  const DtypeInfo& info_;
  const Bytes values_;
  PooledBuffer doubles_;
};

// Returns |a - b|. The distance between equal infinities, or between two NaNs, is zero.
double Distance(Number a, Number b) {
  const auto along = [](long double x, long double y) {
    return x == y || (std::isnan(x) && std::isnan(y)) ? 0 : std::abs(static_cast<double>(x - y));
  };
  const double imaginary = along(a.imag(), b.imag());
  return imaginary == 0 ? along(a.real(), b.real())
                        : std::hypot(along(a.real(), b.real()), imaginary);
}

struct SumsOfSquares {
  long double before = 0;
  long double difference = 0;

  double Relative() const {
    return difference == 0 ? 0 : static_cast<double>(std::sqrt(difference / before));
  }
};

void CompareWindow(Bytes before, Bytes after, Change& change, SumsOfSquares& sums) {
  const DtypeInfo& before_info = InfoOf(change.before.dtype);
  const bool same_dtype = change.before.dtype == change.after.dtype;
  const Numbers a(before_info, before);
  if (change.largest) sums.before += a.SumOfSquares();
  if (same_dtype && AsText(before) == AsText(after)) return;
  const Numbers b(InfoOf(change.after.dtype), after);
  uint64_t differing = 0;
  double largest = change.largest.value_or(0);
  for (uint64_t i = 0; i < before.size() / before_info.unit_bytes; ++i) {
    if (same_dtype && AsText(a.BytesAt(i)) == AsText(b.BytesAt(i))) continue;
    const double distance = change.largest ? Distance(a[i], b[i]) : 0;
    if (same_dtype || distance != 0) ++differing;
    if (distance > largest || std::isnan(distance)) largest = distance;
    sums.difference += static_cast<long double>(distance) * distance;
  }
  change.differing = change.differing.value_or(0) + differing;
  if (change.largest) change.largest = largest;
}

Status CompareValues(const Checkpoint& before, const Checkpoint& after, Change& change,
                     ProgressMeter& meter, const std::stop_token& stop) {
  const DtypeInfo& a = InfoOf(change.before.dtype);
  const DtypeInfo& b = InfoOf(change.after.dtype);
  const bool numeric = IsNumeric(a) && IsNumeric(b);
  if (change.before.shape != change.after.shape ||
      (!numeric && (a.dtype != b.dtype || change.before.bytes != change.after.bytes))) {
    meter.Add(change.before.bytes);
    return OkStatus();
  }
  change.differing = 0;
  if (numeric) change.largest = 0;

  const uint64_t units = change.before.bytes / a.unit_bytes;
  const uint64_t step = 4 * kMiB / std::max({a.unit_bytes, b.unit_bytes, 4U});
  const formats::EntryReader old_reader(before, change.before);
  const formats::EntryReader new_reader(after, change.after);
  SumsOfSquares sums;
  for (uint64_t done = 0; done < units; done += step) {
    const auto read = [&](const formats::EntryReader& reader,
                          const Entry& entry) -> StatusOr<PooledBuffer> {
      const uint64_t unit = InfoOf(entry.dtype).unit_bytes;
      PooledBuffer buffer(std::min(step, units - done) * unit);
      TK_RETURN_IF_ERROR(reader.Read(done * unit, buffer.bytes(), kCanonicalOrder));
      return buffer;
    };
    TK_RETURN_IF_ERROR(CheckStop(stop));
    TK_ASSIGN_OR_RETURN(const PooledBuffer old_values, read(old_reader, change.before));
    TK_ASSIGN_OR_RETURN(const PooledBuffer new_values, read(new_reader, change.after));
    CompareWindow(old_values.bytes(), new_values.bytes(), change, sums);
    meter.Add(old_values.bytes().size());
  }
  if (numeric) change.relative = sums.Relative();
  return OkStatus();
}

// Whether the two entries can be compared by checksum. A checksum covers a blob's stored values, so
// both must be whole blobs with equal dtypes, stored dtypes and shapes.
bool HaveSameForm(const Checkpoint& before, const Entry& a, const Checkpoint& after,
                  const Entry& b) {
  return a.view == nullptr && b.view == nullptr && a.dtype == b.dtype && a.shape == b.shape &&
         StoredDtype(BlobAt(before.manifest(), a.blob)) ==
             StoredDtype(BlobAt(after.manifest(), b.blob));
}

// Returns a key that sorts the largest change first.
std::pair<bool, double> SortKeyOf(const Change& change) {
  const double relative = change.relative.value_or(NAN);
  return std::isnan(relative) ? std::pair(false, 0.0) : std::pair(true, -relative);
}

}  // namespace

StatusOr<Difference> Diff(const Checkpoint& before, const Checkpoint& after, const Control& control,
                          const std::vector<std::string>& only) {
  const auto is_chosen = [&](std::string_view name) {
    return only.empty() || std::ranges::any_of(only, [&](const std::string& glob) {
             return MatchesGlob(glob, name);
           });
  };
  TK_ASSIGN_OR_RETURN(const std::vector<v1::BlobStats> old_stats, before.Inspect());
  TK_ASSIGN_OR_RETURN(const std::vector<v1::BlobStats> new_stats, after.Inspect());
  Difference difference;
  for (const Entry& entry : ListEntries(after.manifest())) {
    if (is_chosen(entry.name) && !before.Find(entry.name).ok()) difference.added.push_back(entry);
  }

  std::vector<Change> suspects;
  uint64_t total_bytes = 0;
  for (const Entry& entry : ListEntries(before.manifest())) {
    if (!is_chosen(entry.name)) continue;
    const StatusOr<Entry> other = after.Find(entry.name);
    if (!other.ok()) {
      difference.removed.push_back(entry);
    } else if (HaveSameForm(before, entry, after, *other) &&
               old_stats[entry.blob].values_checksum() ==
                   new_stats[other->blob].values_checksum()) {
      ++difference.unchanged;
    } else {
      suspects.push_back({entry, *other});
      total_bytes += entry.bytes;
    }
  }

  constexpr int kThreads = 4;
  ProgressMeter meter(control, total_bytes);
  TK_RETURN_IF_ERROR(ParallelFor(suspects.size(), kThreads, control.stop,
                                 [&](size_t i, const std::stop_token& stop) {
                                   return CompareValues(before, after, suspects[i], meter, stop);
                                 }));
  for (Change& change : suspects) {
    if (change.differing == 0U && change.before.dtype == change.after.dtype) {
      ++difference.unchanged;
    } else {
      difference.changed.push_back(std::move(change));
    }
  }
  std::ranges::stable_sort(difference.changed, {}, SortKeyOf);
  difference.others = DiffStates(before.manifest(), after.manifest());
  TK_RETURN_IF_ERROR(
      DiffBytes({before, old_stats}, {after, new_stats}, control.stop, difference.others));
  // A value's name may go on, as in "lr (rank 1)".
  std::erase_if(difference.others, [&](const OtherChange& change) {
    return !is_chosen(change.name) && !is_chosen(change.name.substr(0, change.name.find(" (")));
  });
  return difference;
}

}  // namespace tensorkeep
