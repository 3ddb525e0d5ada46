#include "gateway/redirect.h"

#include <libmnl/libmnl.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/rtnetlink.h>
#include <string.h>

#include "base/file.h"
#include "base/loopback.h"
#include "gateway/names.h"
#include "gateway/setup.h"

#define TABLE "berm"
#define CHAIN "out"
#define PRIORITY_MANGLE (-150)

struct batch {
    _Alignas(struct nlmsghdr) char bytes[4096];
    size_t len;               /* without the last message */
    struct nlmsghdr *message; /* the last */
    struct nlattr *element, *data;
    unsigned acknowledged; /* how many messages ask for an answer */
    uint8_t family;
};

struct address redirect_address(bool v4)
{
    return v4 ? address_from_v4(GATEWAY_ADDRESS) : (struct address){{[15] = 1}};
}

static void *add_message(struct batch *batch, int type, bool creates, size_t header_size)
{
    batch->len += batch->message ? batch->message->nlmsg_len : 0;
    batch->message = mnl_nlmsg_put_header(batch->bytes + batch->len);
    batch->message->nlmsg_type = (uint16_t)type;
    batch->message->nlmsg_flags = NLM_F_REQUEST | (creates ? NLM_F_CREATE | NLM_F_ACK : 0);
    batch->acknowledged += creates;
    return mnl_nlmsg_put_extra_header(batch->message, header_size);
}

static void add_netfilter_message(struct batch *batch, int type)
{
    bool bracket = type == NFNL_MSG_BATCH_BEGIN || type == NFNL_MSG_BATCH_END;
    struct nfgenmsg *header = add_message(batch, bracket ? type : NFNL_SUBSYS_NFTABLES << 8 | type,
                                          !bracket, sizeof(*header));

    *header = (struct nfgenmsg){batch->family, NFNETLINK_V0, htons(NFNL_SUBSYS_NFTABLES)};
}

/* The kernel has answered by the time that send returns. */
static int send_batch(const struct batch *batch, int kernel)
{
    TRY(kernel);
    TRY(send(kernel, batch->bytes, batch->len + batch->message->nlmsg_len, 0));
    for (unsigned left = batch->acknowledged; left > 0; left--) {
        struct {
            struct nlmsghdr header;
            struct nlmsgerr answer;
        } reply = {0};

        TRY(recv(kernel, &reply, sizeof(reply), MSG_DONTWAIT));
        errno = -reply.answer.error;
        if (errno && errno != EEXIST)
            return -1;
    }
    return 0;
}

static void put_number(struct batch *batch, uint16_t type, uint32_t number)
{
    mnl_attr_put_u32(batch->message, type, htonl(number));
}

static void put_value(struct batch *batch, uint16_t type, const void *bytes, size_t len)
{
    struct nlattr *nest = mnl_attr_nest_start(batch->message, type);

    mnl_attr_put(batch->message, NFTA_DATA_VALUE, len, bytes);
    mnl_attr_nest_end(batch->message, nest);
}

/* Ends the expression that is open, and starts one unless `name` is NULL. */
static void next_expression(struct batch *batch, const char *name)
{
    if (batch->element) {
        mnl_attr_nest_end(batch->message, TAKE(batch->data));
        mnl_attr_nest_end(batch->message, TAKE(batch->element));
    }
    if (!name)
        return;
    batch->element = mnl_attr_nest_start(batch->message, NFTA_LIST_ELEM);
    mnl_attr_put_strz(batch->message, NFTA_EXPR_NAME, name);
    batch->data = mnl_attr_nest_start(batch->message, NFTA_EXPR_DATA);
}

static void compare(struct batch *batch, enum nft_cmp_ops how, const void *bytes, size_t len)
{
    next_expression(batch, "cmp");
    put_number(batch, NFTA_CMP_SREG, NFT_REG_1);
    put_number(batch, NFTA_CMP_OP, how);
    put_value(batch, NFTA_CMP_DATA, bytes, len);
}

static void load(struct batch *batch, enum nft_registers into, const void *bytes, size_t len)
{
    next_expression(batch, "immediate");
    put_number(batch, NFTA_IMMEDIATE_DREG, into);
    put_value(batch, NFTA_IMMEDIATE_DATA, bytes, len);
}

/* meta l4proto tcp, daddr starts (or does not start) with `prefix`, tproxy to the listener. */
static void add_rule(struct batch *batch, enum nft_cmp_ops how, const void *prefix, uint32_t len)
{
    bool v4 = batch->family == NFPROTO_IPV4;
    struct address listener = redirect_address(v4);

    add_netfilter_message(batch, NFT_MSG_NEWRULE);
    mnl_attr_put_strz(batch->message, NFTA_RULE_TABLE, TABLE);
    mnl_attr_put_strz(batch->message, NFTA_RULE_CHAIN, CHAIN);
    struct nlattr *expressions = mnl_attr_nest_start(batch->message, NFTA_RULE_EXPRESSIONS);
    next_expression(batch, "payload");
    put_number(batch, NFTA_PAYLOAD_DREG, NFT_REG_1);
    put_number(batch, NFTA_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER);
    put_number(batch, NFTA_PAYLOAD_OFFSET, v4 ? 16 : 24);
    put_number(batch, NFTA_PAYLOAD_LEN, len);
    compare(batch, how, prefix, len);
    next_expression(batch, "meta");
    put_number(batch, NFTA_META_DREG, NFT_REG_1);
    put_number(batch, NFTA_META_KEY, NFT_META_L4PROTO);
    compare(batch, NFT_CMP_EQ, &(uint8_t){IPPROTO_TCP}, 1);
    load(batch, NFT_REG_1, listener.bytes + (v4 ? 12 : 0), v4 ? 4 : 16);
    load(batch, NFT_REG_2, &(uint16_t){htons(REDIRECT_PORT)}, 2);
    next_expression(batch, "tproxy");
    put_number(batch, NFTA_TPROXY_FAMILY, batch->family);
    put_number(batch, NFTA_TPROXY_REG_ADDR, NFT_REG_1);
    put_number(batch, NFTA_TPROXY_REG_PORT, NFT_REG_2);
    next_expression(batch, NULL);
    mnl_attr_nest_end(batch->message, expressions);
}

int redirect_start(const struct porter *porter, bool v4)
{
    struct batch batch = {.family = v4 ? NFPROTO_IPV4 : NFPROTO_IPV6};
    uint32_t names = htonl(NAMES_FIRST);

    add_netfilter_message(&batch, NFNL_MSG_BATCH_BEGIN);
    add_netfilter_message(&batch, NFT_MSG_NEWTABLE);
    mnl_attr_put_strz(batch.message, NFTA_TABLE_NAME, TABLE);
    add_netfilter_message(&batch, NFT_MSG_NEWCHAIN);
    mnl_attr_put_strz(batch.message, NFTA_CHAIN_TABLE, TABLE);
    mnl_attr_put_strz(batch.message, NFTA_CHAIN_NAME, CHAIN);
    mnl_attr_put_strz(batch.message, NFTA_CHAIN_TYPE, "filter");
    struct nlattr *hook = mnl_attr_nest_start(batch.message, NFTA_CHAIN_HOOK);
    put_number(&batch, NFTA_HOOK_HOOKNUM, NF_INET_PRE_ROUTING);
    put_number(&batch, NFTA_HOOK_PRIORITY, (uint32_t)PRIORITY_MANGLE);
    mnl_attr_nest_end(batch.message, hook);
    if (v4) {
        add_rule(&batch, NFT_CMP_EQ, &names, 2);
        add_rule(&batch, NFT_CMP_NEQ, &names, 1);
    } else {
        add_rule(&batch, NFT_CMP_NEQ, redirect_address(false).bytes, 16);
    }
    add_netfilter_message(&batch, NFNL_MSG_BATCH_END);
    /* It stays open, since closing it waits for the kernel to finish with the transaction. */
    return send_batch(&batch, porter_fetch(porter, PORTER_NETFILTER));
}

int redirect_route(const struct porter *porter, struct range range)
{
    bool v4 = address_is_v4(range.base);
    /* With loopback as the source, no reply is taken for a connection on its way out. */
    struct address source = v4 ? address_from_v4(INADDR_LOOPBACK) : redirect_address(false);
    size_t size = v4 ? 4 : 16;
    struct batch batch = {0};
    struct rtmsg *route = add_message(&batch, RTM_NEWROUTE, true, sizeof(*route));
    AUTO_FD kernel = porter_fetch(porter, PORTER_ROUTES);

    *route = (struct rtmsg){.rtm_family = v4 ? AF_INET : AF_INET6,
                            .rtm_dst_len = (uint8_t)(range.bits - (v4 ? ADDRESS_V4_PREFIX : 0)),
                            .rtm_table = RT_TABLE_LOCAL,
                            .rtm_protocol = RTPROT_STATIC,
                            .rtm_scope = RT_SCOPE_HOST,
                            .rtm_type = RTN_LOCAL};
    mnl_attr_put(batch.message, RTA_DST, size, range.base.bytes + 16 - size);
    mnl_attr_put(batch.message, RTA_PREFSRC, size, source.bytes + 16 - size);
    mnl_attr_put_u32(batch.message, RTA_OIF, LOOPBACK_INDEX);
    return send_batch(&batch, kernel);
}
