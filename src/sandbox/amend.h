/* What `allow` and `revoke` do to the rules of a run. After a failure, `egress` is half changed. */
#pragma once

#include "policy/egress.h"
#include "wire/protocol.h"

/* Adds the rules that are encoded in `request`, and lifts the revocations in their way. */
int amend_allow(struct egress *egress, struct message *request, struct error *err);
/* Removes a rule or a @preset. What a wider rule would go on allowing is denied. */
int amend_revoke(struct egress *egress, const char *text, struct error *err);
