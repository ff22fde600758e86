#include "client/cli/command.h"

#include "client/lib/exit_code.h"
#include "core/base/quantity.h"

namespace tensorkeep::cli {
namespace {

constexpr char kUsageMark[] = "tensorkeep/usage";

}  // namespace

std::vector<Command> AllCommands() {
  return {EstimateCommand(), PushCommand(),   PullCommand(),   CatCommand(),    LsCommand(),
          WatchCommand(),    ShowCommand(),   DiffCommand(),   CpCommand(),     RmCommand(),
          UndeleteCommand(), VerifyCommand(), TagCommand(),    MarkCommand(),   MetricCommand(),
          RollbackCommand(), DuCommand(),     QuotaCommand(),  RetainCommand(), UploadsCommand(),
          BackupCommand(),   TokensCommand(), GatewayCommand()};
}

Status UsageError(Status status) {
  status.SetPayload(kUsageMark, absl::Cord());
  return status;
}

int ExitCodeOf(const Status& status) {
  if (status.GetPayload(kUsageMark)) return 2;
  return tensorkeep::ExitCodeOf(status.code());
}

StatusOr<uint64_t> ParsePositive(std::string_view text) {
  const uint64_t number = ParseUnsigned(text).value_or(0);
  if (number == 0) return Invalid("{} is not a whole number from 1 up", Quoted(text));
  return number;
}

StatusOr<v1::ByteOrder> ParseByteOrder(std::string_view text) {
  if (text == "native") return kNativeOrder;
  if (text == "little") return v1::BYTE_ORDER_LITTLE;
  if (text == "big") return v1::BYTE_ORDER_BIG;
  // Unspecified stands for the source's order, which is looked up in the manifest later.
  if (text == "source") return v1::BYTE_ORDER_UNSPECIFIED;
  return Invalid("{} is not a byte order; choose from native, little, big, source", Quoted(text));
}

}  // namespace tensorkeep::cli
