// Applies a method's rights and its filter, so that handlers need to know of neither.
#pragma once

#include <functional>

#include <google/protobuf/descriptor.h>

#include "core/wire/stream.h"
#include "server/access/rights.h"

namespace tensorkeep::server {

// One method's rules. The functions are only ever given messages of the two types named here.
struct AccessRules {
  const google::protobuf::Descriptor* request;
  const google::protobuf::Descriptor* response;
  std::function<Status(const Rights&, google::protobuf::Message&)> check;
  // Filters a response, as described in server/access/filters.h. Null if `check` covers all that a
  // response can hold.
  std::function<bool(const Caller&, google::protobuf::Message&)> filter;
};

// Stands between a call and its handler. It checks the first request before the handler sees it,
// and filters each answer. It fails with INTERNAL on a message of a type that the rules do not
// name, and on an answer that comes before the check has passed.
class Guard final : public wire::Stream {
 public:
  // The references must outlive this object.
  Guard(const AccessRules& rules, Rights rights, const Caller& caller, wire::Stream& stream)
      : rules_(rules), rights_(rights), caller_(caller), stream_(stream) {}

  Status Send(const google::protobuf::Message& message, const wire::Payload* payload) override;
  StatusOr<bool> Receive(google::protobuf::Message& message, wire::Payload* payload) override;

 private:
  const AccessRules& rules_;
  const Rights rights_;
  const Caller& caller_;
  wire::Stream& stream_;
  bool allowed_ = false;
};

}  // namespace tensorkeep::server
