#include "client/cli/errors.h"

#include "client/formats/remedy.h"

namespace tensorkeep::cli {

namespace {

std::string_view FlagsFor(Remedy remedy) {
  switch (remedy) {
    case Remedy::kStoreOpaque:
      return "--opaque stores it as plain bytes";
    case Remedy::kStateSourceOrder:
      return "if it was saved on s390x, give --source-order big, and otherwise --source-order "
             "little";
    case Remedy::kChooseTensors:
      return "choose tensors with --only";
    case Remedy::kWriteEachTensor:
      return "`--only '*'` writes each tensor by itself";
    case Remedy::kChooseOrAcceptLoss:
      return "choose tensors by name with --only, or leave it out with --lossy";
    case Remedy::kCopyUnconverted:
      return "--lossy copies it unconverted, and --only with a file's path writes just the tensors "
             "that you name";
    case Remedy::kWidenOrAcceptLoss:
      return "widen it with --cast float32, choose tensors with --only, or leave it out with "
             "--lossy";
    case Remedy::kKeepSourceOrder:
      return "--byte-order source gives the file as it was pushed";
    case Remedy::kNameModel:
      return "name one with --model";
    case Remedy::kConvertToTorch:
      return "--format torch converts it, with --lossy if something must be left out, and "
             "--byte-order source gives the file as it was pushed";
  }
  return "";
}

}  // namespace

std::string Explain(const Status& error) {
  const std::optional<Remedy> remedy = RemedyOf(error);
  if (!remedy) return std::string(MessageOf(error));
  return fmt::format("{}; {}", MessageOf(error), FlagsFor(*remedy));
}

}  // namespace tensorkeep::cli
