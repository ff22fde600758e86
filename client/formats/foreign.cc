#include "client/formats/foreign.h"

#include <algorithm>

#include <absl/strings/ascii.h>

#include "client/formats/format.h"
#include "client/formats/impostors.h"

namespace tensorkeep::formats {
namespace {

using std::string_view_literals::operator""sv;

constexpr std::string_view kHdf5 = "an HDF5 file";
constexpr std::string_view kAnyPickle = "a Python pickle";
constexpr std::string_view kArchive = "an archive or a compressed file";
constexpr std::string_view kLite = "a TensorFlow Lite model";
constexpr std::string_view kExecuTorch = "an ExecuTorch program";
constexpr std::string_view kSavedModel = "a TensorFlow SavedModel";
constexpr std::string_view kCoreMl = "a Core ML model";
constexpr std::string_view kOtherModel = "a model in another library's format";
constexpr std::string_view kUnopened = "a model file that was stored unread";

struct Signature {
  size_t offset;
  std::string_view magic;
  std::string_view description;

  bool Matches(std::string_view head) const {
    return head.size() >= offset && head.substr(offset).starts_with(magic);
  }
};

constexpr Signature kWeightSignatures[] = {
    {0, "\x89HDF", kHdf5},
    {4, "TFL3", kLite},
    {4, "ET12", kExecuTorch},
    {4, "ORTM", "an ONNX Runtime model"},
    {0, "\x80\x02", kAnyPickle},
    {0, "\x80\x03", kAnyPickle},
    {0, "\x80\x04", kAnyPickle},
    {0, "\x80\x05", kAnyPickle},
    {0, "PK\x03\x04", kArchive},
    {0, "\x1F\x8B\x08", kArchive},
    {0, "\x28\xB5\x2F\xFD", kArchive},
    {0, "\xFD\x37zXZ", kArchive},
    {257, "ustar", kArchive},
};

// Images, sounds, films, documents, fonts and tables.
constexpr Signature kHarmlessSignatures[] = {
    {0, "\x89PNG"},
    {0, "\xFF\xD8\xFF"},
    {0, "GIF8"},
    {0, "RIFF"},
    {0, "fLaC"},
    {0, "OggS"},
    {0, "ID3"},
    {4, "ftyp"},
    {0, "%PDF"},
    {0, "wOF2"},
    {0, "\x1A\x45\xDF\xA3"},
    {0, "PAR1"},
};

constexpr std::string_view kHarmlessExtensions[] = {
    ".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp",  ".ico",  ".tif",   ".tiff",
    ".wav", ".mp3", ".flac", ".ogg", ".mp4",  ".webm", ".pdf",  ".docx",  ".xlsx",
    ".ttf", ".otf", ".pyc",  ".spm", ".txt",  ".log",  ".json", ".wandb", ".md",
};

// Parts of the names of tokenizers, of logs, and of graphs whose weights lie in another file.
constexpr std::string_view kHarmlessNames[] = {
    "tokenizer.model",         "spiece.model",      "sentencepiece.model",
    "sentencepiece.bpe.model", "spm.model",         ".tfevents.",
    "predict_net.pb",          "keras_metadata.pb", "fingerprint.pb",
};

constexpr std::pair<std::string_view, std::string_view> kWeightExtensions[] = {
    {".h5", kHdf5},
    {".hdf5", kHdf5},
    {".keras", "a Keras model"},
    {".msgpack", "a MessagePack file, as Flax writes them"},
    {".ot", "a rust-bert model"},
    {".tflite", kLite},
    {".pte", kExecuTorch},
    {".ptd", kExecuTorch},
    {".mlmodel", kCoreMl},
    {".pkl", kAnyPickle},
    {".pickle", kAnyPickle},
    {".joblib", kAnyPickle},
    {".pdparams", kOtherModel},
    {".pdiparams", kOtherModel},
    {".caffemodel", kOtherModel},
    {".params", kOtherModel},
    {".nemo", kOtherModel},
    {".engine", kOtherModel},
    {".ggml", kOtherModel},
    {".t7", kOtherModel},
    {".distcp", "a part of a distributed checkpoint"},
    {".zip", kArchive},
    {".tar", kArchive},
    {".gz", kArchive},
    {".tgz", kArchive},
    {".bz2", kArchive},
    {".xz", kArchive},
    {".zst", kArchive},
    {".7z", kArchive},
};

// Removes a varint from the start of `rest`, and returns it. Returns nullopt if there is none.
std::optional<uint64_t> TakeVarint(std::string_view& rest) {
  uint64_t number = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest[0]);
    rest.remove_prefix(1);
    number |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return number;
  }
  return std::nullopt;
}

// Removes a protobuf tag and the number or the length that follows it, and returns that.
std::optional<uint64_t> TakeField(char tag, std::string_view& rest) {
  if (!rest.starts_with(tag)) return std::nullopt;
  rest.remove_prefix(1);
  return TakeVarint(rest);
}

// Whether the file begins like an ONNX TensorProto: dims, a data type, and then a name or values.
bool IsTensorProto(std::string_view head) {
  constexpr uint64_t kMostTypes = 64;
  while (TakeField('\x08', head)) {
  }
  const uint64_t type = TakeField('\x10', head).value_or(0);
  return type > 0 && type < kMostTypes && !head.empty() &&
         "\x22\x2A\x32\x3A\x42\x4A\x52\x5A\x6A"sv.find(head[0]) != std::string_view::npos;
}

// Returns the tag that follows the name of the first item in a list of named items, or zero.
char TagAfterFirstName(std::string_view head) {
  if (!TakeField('\x0A', head)) return 0;
  const uint64_t size = TakeField('\x0A', head).value_or(head.size());
  return size < head.size() ? head[size] : '\0';
}

// Whether the file looks like text: UTF-8 or UTF-16 in any script, or another encoding that is
// mostly ASCII.
bool IsText(std::string_view head) {
  if (head.starts_with("\xFF\xFE") && head.size() > 3 && head[3] == '\0') return true;
  size_t stray = 0;
  for (size_t i = 0; i < head.size(); ++i) {
    const auto byte = static_cast<uint8_t>(head[i]);
    if (byte < 0x20 && "\t\n\r\f\b\x1B"sv.find(head[i]) == std::string_view::npos) return false;
    const bool continues = i > 0 && static_cast<uint8_t>(head[i - 1]) >= 0x80 && byte < 0xC0;
    const bool begins = byte >= 0xC2 && (i + 1 == head.size() || (head[i + 1] & 0xC0) == 0x80);
    if (byte >= 0x80 && !continues && !begins) ++stray;
  }
  return 8 * stray <= head.size();
}

std::string LowerName(const Path& path) { return absl::AsciiStrToLower(path.filename().string()); }

std::optional<std::string_view> WeightsByName(const Path& path) {
  const std::string name = LowerName(path);
  if (name == "saved_model.pb") return kSavedModel;
  if (name.find(".data-0") != std::string::npos) return "the variables of a TensorFlow model";
  for (const auto& [extension, description] : kWeightExtensions) {
    if (name.ends_with(extension)) return description;
  }
  return std::nullopt;
}

bool IsHarmless(const Path& path, std::string_view head) {
  // The tag of a piece's score in a SentencePiece tokenizer.
  constexpr char kScoreOfPiece = '\x15';
  const std::string name = LowerName(path);
  const auto ends_name = [&](std::string_view end) { return name.ends_with(end); };
  const auto is_in_name = [&](std::string_view part) { return name.find(part) != name.npos; };
  return std::ranges::any_of(kHarmlessExtensions, ends_name) ||
         std::ranges::any_of(kHarmlessNames, is_in_name) ||
         std::ranges::any_of(kHarmlessSignatures,
                             [&](const Signature& each) { return each.Matches(head); }) ||
         TagAfterFirstName(head) == kScoreOfPiece;
}

}  // namespace

std::optional<std::string_view> NameForeignWeights(const Path& path, std::string_view head) {
  constexpr char kOperatorOfNode = '\x12';
  if (const auto by_name = WeightsByName(path)) return by_name;
  for (const Signature& signature : kWeightSignatures) {
    if (signature.Matches(head)) return signature.description;
  }
  if (IsTensorProto(head)) return "a bare ONNX TensorProto, without a model around it";
  if (IsVersionAndMessage(head)) return head[1] == 1 ? kSavedModel : kCoreMl;
  if (LowerName(path).ends_with(".pb") && TagAfterFirstName(head) == kOperatorOfNode)
    return "a TensorFlow graph";
  return std::nullopt;
}

std::optional<std::string_view> DescribePossibleWeights(const Path& path, std::string_view head) {
  const std::optional<Impostor> impostor = FindImpostor(head);
  if (head.empty() || (impostor && impostor->failed_download && IsText(head))) return std::nullopt;
  const bool has_model_name = FormatOfExtension(path) != nullptr && path.extension() != ".bin";
  if (IsHidden(path.native())) {
    // Git keeps its own files in .git, and macOS leaves a "._" metadata file beside each file.
    if (LowerName(path).starts_with("._") || path.native().starts_with(".git/"))
      return std::nullopt;
    return FormatOfExtension(path) != nullptr ? kUnopened : WeightsByName(path);
  }
  if (const auto by_name = WeightsByName(path)) return by_name;
  const Format* format = FormatOfContent(head);
  if (format != nullptr && format->HasExtensionOf(path)) return kUnopened;
  if (IsHarmless(path, head)) return std::nullopt;
  if (const auto named = NameForeignWeights(path, head)) return named;
  if (IsText(head) && !has_model_name) return std::nullopt;
  return "in no known format";
}

bool IsVersionAndMessage(std::string_view head) {
  return TakeField('\x08', head) && TakeField('\x12', head) > 0U &&
         (head.starts_with('\x0A') || head.starts_with('\x12'));
}

bool IsHidden(std::string_view relative_path) {
  return relative_path.starts_with('.') || relative_path.find("/.") != std::string_view::npos;
}

}  // namespace tensorkeep::formats
