#include "client/formats/torch/state_reader.h"

#include <algorithm>
#include <array>
#include <bit>

#include "client/formats/torch/dtypes.h"
#include "client/formats/uninterpreted.h"
#include "core/base/limits.h"
#include "core/base/text.h"

namespace tensorkeep::formats::torch {
namespace {

using pickle::Value;
using Kind = Value::Kind;

// Formats a dict's key as a component of a tensor's name.
std::string TextOfKey(const Value& key, bool nested = false) {
  if (key.Is(Kind::kInt)) return std::to_string(key.number);
  if (key.Is(Kind::kBool)) return key.number != 0 ? "True" : "False";
  if (key.Is(Kind::kFloat)) return fmt::format("{}", std::bit_cast<double>(key.number));
  if (key.Is(Kind::kNone)) return "None";
  if (key.Is(Kind::kString) || key.Is(Kind::kBytes)) return key.text.substr(0, kMaxNameBytes + 1);
  if (!key.Is(Kind::kTuple) || nested) return "?";
  std::string text;
  for (size_t i = 0; i < key.items.size() && text.size() <= kMaxNameBytes; ++i)
    text += (i == 0 ? "" : ",") + TextOfKey(key[i], /*nested=*/true);
  return text;
}

// Returns the bytes that the value encodes. Protocol 2 writes bytes as Latin-1 text.
std::optional<std::string> BytesIn(const Value& value) {
  if (value.Is(Kind::kBytes) || value.Is(Kind::kNone)) return value.text;
  const Value& text = value.callee() == "_codecs.encode" ? value.arguments()[0] : value;
  if (!text.Is(Kind::kString)) return std::nullopt;
  std::string bytes;
  for (size_t i = 0; i < text.text.size(); ++i) {
    const auto first = static_cast<uint8_t>(text.text[i]);
    if (first > 0xC3) return std::nullopt;
    bytes += static_cast<char>(first < 0x80 ? first : first << 6 | (text.text[++i] & 0x3F));
  }
  return bytes;
}

std::string ClassOf(const Value& value) {
  const Value* callee = value.Is(Kind::kObject) ? value.items[0] : &value;
  if (callee->text.ends_with("._reconstructor")) callee = &value.arguments()[0];
  if (callee->text.starts_with("torch._tensor._rebuild_from_type")) callee = &value.arguments()[1];
  // The legacy form writes a module's class as ("module", class, file, source).
  if (callee->Is(Kind::kPersistent)) callee = &(*callee->items[0])[1];
  return callee->Is(Kind::kGlobal) ? Printable(callee->text.substr(0, 128)) : "object";
}

bool IsModule(const Value& value) { return !value.Attribute("_modules").Is(Kind::kNone); }

// Whether the object is a NumPy array or a tensor that is not dense. It may be a weight, so it must
// be reported.
bool HoldsNumbers(const Value& value) {
  const std::string_view callee = value.callee();
  return callee.starts_with("torch._utils._rebuild_") ||
         (callee.starts_with("numpy.") &&
          (callee.ends_with("._reconstruct") || callee.ends_with("._frombuffer")));
}

// Also true for a dtype that NumPy itself lacks, such as bfloat16, which is pickled as its class.
bool IsArrayOfFloats(const Value& value) {
  if (!HoldsNumbers(value) || !value.callee().starts_with("numpy.")) return false;
  const Value& dtype =
      value.callee().ends_with("._frombuffer") ? value.arguments()[1] : value.state()[2];
  const Value& code = dtype.arguments()[0];
  return !code.Is(Kind::kString) || code.text.starts_with('f') || code.text.starts_with('V');
}

std::string DescribeObject(const Value& value, const std::string& class_name) {
  if (value.Is(Kind::kTooLong)) return "a very long value";
  if (class_name.ends_with("._rebuild_qtensor")) return std::string(unread::kQuantized);
  if (class_name.ends_with("._rebuild_sparse_tensor")) return std::string(unread::kSparse);
  if (IsArrayOfFloats(value)) return std::string(unread::kPickledFloats);
  if (class_name.starts_with("numpy.")) return std::string(unread::kPickledNumpy);
  return "a pickled " + class_name;
}

}  // namespace

class StateReader::Step {
 public:
  Step(std::string& path, std::string_view part) : path_(path), size_(path.size()) {
    if (!path_.empty()) path_ += '.';
    path_ += part;
  }
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  ~Step() { path_.resize(size_); }

 private:
  std::string& path_;
  const size_t size_;
};

StatusOr<State> StateReader::Read(const pickle::Pickle& pickle) {
  TK_ASSIGN_OR_RETURN(loops_, CheckExpansion(pickle));
  return Convert(*pickle.root);
}

Status StateReader::NameTensors(const Value& value) {
  Entries found;
  return Search(value, 0, 0, found);
}

bool StateReader::HoldsItself(const Value& value) const {
  if (loops_.empty()) return false;
  const auto is_loop = [&](const Value* part) { return loops_.contains(part); };
  if (!IsPlainObject(value)) return is_loop(&value);
  // ConvertPlainObject reads these containers directly, without Convert, so check them here.
  const Value& first = value.arguments()[0];
  return std::ranges::any_of(std::array{&value, &value.arguments(), &value.state(), &first},
                             is_loop) ||
         std::ranges::any_of(first.elements(), is_loop);
}

StatusOr<State> StateReader::Convert(const Value& value) {
  if (HoldsItself(value)) return LeaveUninterpreted(value);
  switch (value.kind) {
    case Kind::kNone:
      return State();
    case Kind::kBool:
      return State::Bool(value.number != 0);
    case Kind::kInt:
      return State::Int(value.number);
    case Kind::kBigInt:
      return State::BigInt(value.text);
    case Kind::kFloat:
      return State::Float(std::bit_cast<double>(value.number));
    case Kind::kString:
      return IsUtf8(value.text) ? State::String(value.text) : State::Binary(value.text);
    case Kind::kBytes:
      return State::Binary(value.text);
    case Kind::kByteArray:
      return State::Tagged(tags::kByteArray, {State::Binary(value.text)});
    case Kind::kDict:
      return ConvertEntries(value.entries());
    case Kind::kObject:
      return ConvertObject(value);
    case Kind::kGlobal:
      if (const TorchDtype* dtype = FindByName(value.text))
        return State::Tagged(tags::kDtype, {State::String(std::string(dtype->name))});
      [[fallthrough]];
    case Kind::kTooLong:
    case Kind::kPersistent:
      return LeaveUninterpreted(value);
    case Kind::kList:
    case Kind::kTuple:
    case Kind::kSet:
    case Kind::kFrozenSet:
      break;
  }
  TK_ASSIGN_OR_RETURN(std::vector<State> items, ConvertElements(value.items));
  if (value.Is(Kind::kList)) return State::List(std::move(items));
  if (value.Is(Kind::kTuple)) return State::Tuple(std::move(items));
  State set = State::Set(std::move(items));
  return value.Is(Kind::kSet) ? set : State::Tagged(tags::kFrozenSet, {std::move(set)});
}

StatusOr<std::vector<State>> StateReader::ConvertElements(std::span<const Value* const> elements) {
  std::vector<State> items;
  items.reserve(elements.size());
  for (const Value* element : elements) {
    const Step step(path_, std::to_string(items.size()));
    TK_ASSIGN_OR_RETURN(items.emplace_back(), Convert(*element));
  }
  return items;
}

StatusOr<State> StateReader::ConvertEntries(std::span<const Value* const> entries) {
  Entries converted(entries.size() / 2);
  for (size_t i = 0; i < converted.size(); ++i) {
    const Step step(path_, TextOfKey(*entries[2 * i]));
    TK_ASSIGN_OR_RETURN(converted[i].first, Convert(*entries[2 * i]));
    TK_ASSIGN_OR_RETURN(converted[i].second, Convert(*entries[2 * i + 1]));
  }
  return State::Map(std::move(converted));
}

StatusOr<State> StateReader::ConvertObject(const Value& object) {
  TK_ASSIGN_OR_RETURN(std::optional<State> state,
                      IsPlainObject(object) ? ConvertPlainObject(object) : ConvertTensor(object));
  return state ? *std::move(state) : LeaveUninterpreted(object);
}

StatusOr<std::optional<State>> StateReader::ConvertPlainObject(const Value& object) {
  const std::string_view callee = object.callee();
  const Value& first = object.arguments()[0];
  if (callee == tags::kOrderedDict) {
    // Python 2 gave the items as a list of pairs.
    std::vector<const Value*> entries;
    for (const Value* pair : first.elements())
      entries.insert(entries.end(), {&(*pair)[0], &(*pair)[1]});
    entries.insert(entries.end(), object.entries().begin(), object.entries().end());
    std::vector<State> children(2);
    TK_ASSIGN_OR_RETURN(children[0], ConvertEntries(entries));
    TK_ASSIGN_OR_RETURN(children[1],
                        ConvertEntries(object.state().Is(Kind::kDict) ? object.state().entries()
                                                                      : Value::None().entries()));
    return State::Tagged(callee, std::move(children));
  }
  if (callee == tags::kCounter) {
    TK_ASSIGN_OR_RETURN(State counts,
                        ConvertEntries(first.Is(Kind::kDict) ? first.entries() : object.entries()));
    return State::Tagged(callee, {std::move(counts)});
  }
  if (callee == "builtins.set" || callee == tags::kFrozenSet) {
    TK_ASSIGN_OR_RETURN(std::vector<State> items, ConvertElements(first.elements()));
    State set = State::Set(std::move(items));
    return callee == tags::kFrozenSet ? State::Tagged(callee, {std::move(set)}) : set;
  }
  if (callee == tags::kComplex || callee == tags::kSize || callee == tags::kDevice) {
    TK_ASSIGN_OR_RETURN(std::vector<State> arguments,
                        ConvertElements(object.arguments().elements()));
    return State::Tagged(callee, std::move(arguments));
  }
  std::optional<std::string> bytes = BytesIn(first);
  if (!bytes) return std::nullopt;
  State binary = State::Binary(*std::move(bytes));
  return callee == tags::kByteArray ? State::Tagged(callee, {std::move(binary)}) : binary;
}

StatusOr<std::optional<State>> StateReader::ConvertTensor(const Value& value) {
  const std::string_view name = path_.empty() ? "tensor" : std::string_view(path_);
  StatusOr<std::optional<PickledTensor>> found = tensors_.Find(value);
  if (!found.ok()) return Annotate(found.status(), "tensor " + Quoted(name));
  std::optional<PickledTensor>& tensor = *found;
  if (!tensor) return std::nullopt;
  if (tensor->has_more) contents_.LeaveUninterpreted(name, "its class or attributes");
  tensor->view.set_name(std::string(name));
  TK_ASSIGN_OR_RETURN(const uint32_t number, table_.AddTensor(std::move(tensor->view)));
  const State leaf = State::View(number);
  return tensor->is_parameter ? State::Tagged(tags::kParameter, {leaf}) : leaf;
}

StatusOr<State> StateReader::LeaveUninterpreted(const Value& value) {
  const std::string class_name = ClassOf(value);
  contents_.LeaveUninterpreted(path_, HoldsItself(value) ? "a container that holds itself"
                                                         : DescribeObject(value, class_name));
  Entries found;
  TK_RETURN_IF_ERROR(Search(value, path_.empty() ? 0 : path_.size() + 1, 0, found));
  return State::Tagged(tags::kUninterpreted,
                       {State::String(class_name), State::Map(std::move(found))});
}

// Objects may form any graph, so each value is visited once. A tensor that lies too deep to be
// named is still kept, in its storage.
Status StateReader::Search(const Value& value, size_t root_size, int depth, Entries& found) {
  constexpr int kMaxSearchDepth = 256;
  if (value.items.empty() || path_.size() > kMaxNameBytes || depth > kMaxSearchDepth)
    return OkStatus();
  TK_ASSIGN_OR_RETURN(std::optional<State> tensor, ConvertTensor(value));
  if (tensor) {
    const std::string name = path_.substr(std::min(root_size, path_.size()));
    found.emplace_back(State::String(IsUtf8(name) ? name : Printable(name)), *std::move(tensor));
    return OkStatus();
  }
  if (depth > 0 && HoldsNumbers(value))
    contents_.LeaveUninterpreted(path_, DescribeObject(value, ClassOf(value)));
  if (IsModule(value)) TK_RETURN_IF_ERROR(SearchModule(value, root_size, depth, found));
  if (value.Is(Kind::kPersistent) || !searched_.insert(&value).second) return OkStatus();

  std::span<const Value* const> items = value.items;
  if (value.Is(Kind::kObject)) {
    // TorchScript's helper functions just return their first argument.
    const bool is_helper = value.callee().starts_with("torch.jit._pickle.");
    TK_RETURN_IF_ERROR(
        Search(is_helper ? value.arguments()[0] : value.arguments(), root_size, depth + 1, found));
    TK_RETURN_IF_ERROR(Search(value.state(), root_size, depth + 1, found));
    items = items.subspan(Value::kObjectHead);
  }
  const bool keyed = !value.entries().empty();
  for (size_t i = keyed ? 1 : 0; i < items.size(); i += keyed ? 2 : 1) {
    // A recurrent module lists its parameters a second time.
    if (items[i]->items.empty() || (keyed && items[i - 1]->IsString("_flat_weights"))) continue;
    const Step step(path_, keyed ? TextOfKey(*items[i - 1]) : std::to_string(i));
    TK_RETURN_IF_ERROR(Search(*items[i], root_size, depth + 1, found));
  }
  return OkStatus();
}

// Names a module's tensors as state_dict() does: a shared submodule appears under each of its
// names.
Status StateReader::SearchModule(const Value& module, size_t root_size, int depth, Entries& found) {
  if (!open_modules_.insert(&module).second) return OkStatus();
  for (const std::string_view table : {"_parameters", "_buffers", "_modules"}) {
    searched_.insert(&module.Attribute(table));
    const auto members = module.Attribute(table).entries();
    module_members_ += members.size() / 2;
    if (module_members_ > kMaxBlobsAndViews)
      return Invalid("the pickle's modules expand past the limit of {} members", kMaxBlobsAndViews);
    for (size_t i = 0; i + 1 < members.size(); i += 2) {
      const Step step(path_, TextOfKey(*members[i]));
      TK_RETURN_IF_ERROR(Search(*members[i + 1], root_size, depth + 1, found));
    }
  }
  open_modules_.erase(&module);
  return OkStatus();
}

}  // namespace tensorkeep::formats::torch
