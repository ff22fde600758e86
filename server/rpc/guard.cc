#include "server/rpc/guard.h"

#include <memory>

namespace tensorkeep::server {
namespace {

Status NotCovered(const google::protobuf::Message& message) {
  return Error(StatusCode::kInternal, "no rule of access covers this {}",
               std::string(message.GetDescriptor()->name()));
}

}  // namespace

Status Guard::Send(const google::protobuf::Message& message, const wire::Payload* payload) {
  if (!allowed_ || message.GetDescriptor() != rules_.response) return NotCovered(message);
  if (!rules_.filter || caller_.MayRead(kEveryProject)) return stream_.Send(message, payload);
  const std::unique_ptr<google::protobuf::Message> filtered(message.New());
  filtered->CopyFrom(message);
  return rules_.filter(caller_, *filtered) ? stream_.Send(*filtered, payload) : OkStatus();
}

StatusOr<bool> Guard::Receive(google::protobuf::Message& message, wire::Payload* payload) {
  if (message.GetDescriptor() != rules_.request) return NotCovered(message);
  TK_ASSIGN_OR_RETURN(const bool received, stream_.Receive(message, payload));
  // A call with no request is checked as one with an empty request.
  if (!allowed_ && !caller_.May(v1::RIGHT_ADMIN, kEveryProject))
    TK_RETURN_IF_ERROR(rules_.check(rights_, message));
  allowed_ = true;
  return received;
}

}  // namespace tensorkeep::server
