#include "server/lease.h"

const struct route console_routes[] = {{0}};
