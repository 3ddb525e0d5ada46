/* A jail is built as the user, whose files its layers are. A tenant's then leaves that id for good.
 */
#pragma once

#include "jail/plan.h"

/* Gives the tenant's user what berm has made in a tree that is the sandbox's own, if there is a
 * tenant.
 */
int tenant_give(const struct jail_plan *plan, int dir);

/* Becomes the tenant's user, with the same capabilities, and refuses every way back. */
int tenant_become(const struct jail_plan *plan, struct error *err);
