#include "lib/bootstrap/place.h"

#include <unistd.h>

#include <algorithm>

#include "lib/base/parse.h"
#include "lib/bootstrap/invitation.h"
#include "lib/bootstrap/key_file.h"
#include "lib/net/interfaces.h"

namespace tutti::core {
namespace {

using Hosts = Launch::Hosts;

bool is_loopback(const std::string& host) {
  std::string why;
  return is_literal(host) && std::ranges::all_of(look_up(host, why), &IpAddress::loopback);
}

// `job` is the same on all its ranks, and no secret.
void meet_on_this_host(RendezvousConfig& config, const std::string& job, const std::string& name) {
  config.addresses = {Address(text("tutti-", geteuid(), "-", name))};
  config.key = digest(text(job, "\n", config.settings.secret));
}

void meet_over_tcp(RendezvousConfig& config, const std::string& job) {
  config.job = job;
  std::string secret = config.settings.secret;
  if (secret.empty()) {
    const KeyFile file = load_key_file();
    secret = file.secret;
    config.key_file = file.path;
    config.mark = static_cast<uint32_t>(short_digest(text(job, "\n", geteuid(), "\n", config.size))) | 1;
  }
  // The job's key takes in TUTTI_SECRET alone, so a key file must not pass for the same text as a secret.
  config.key = digest(text(job, config.key_file.empty() ? "\n" : " file\n", secret));
}

void meet_at(RendezvousConfig& config, const JoinPlace& place, const std::string& job, bool one_host) {
  if (one_host && config.settings.secret.empty())
    return meet_on_this_host(config, job,
                             text(place.hosts[0] == "localhost" ? "127.0.0.1" : place.hosts[0], ":", place.port));
  config.hosts = place.hosts;
  config.ports = {place.port};
  meet_over_tcp(config, job);
}

// The launcher's own port is taken, and its neighbours may be other jobs'. So a job has a few ports of its own, above
// those that Linux hands out.
void meet_near(RendezvousConfig& config, const Launch::Root& root, const std::string& name, Hosts hosts) {
  constexpr int kFirstPort = 61000, kChoices = 8, kBlocks = 563;
  const std::string host = parse_host(root.source, root.host), job = text(name, "\n", root.number);
  config.advice = text("check that it has started, and ", root.source, ", or set TUTTI_RENDEZVOUS");
  if (config.settings.secret.empty() && (hosts == Hosts::one || (hosts == Hosts::unknown && is_loopback(host))))
    return meet_on_this_host(config, job, text(short_digest(job)));
  config.hosts = {host};
  for (int choice = 0; choice < kChoices; ++choice)
    config.ports.push_back(kFirstPort + root.number % kBlocks * kChoices + choice);
  meet_over_tcp(config, job);
}

}  // namespace

// An address from the user comes first, and then what the launcher knows. On one host the launcher is left alone, as it
// may serve only one program.
void choose_place(RendezvousConfig& config, const Launch& launch) {
  const bool whole_job = launch.rank == config.rank && launch.size == config.size;
  const Hosts hosts = whole_job || launch.hosts == Hosts::several ? launch.hosts : Hosts::unknown;
  const bool managed_on_one_host = launch.managed && hosts == Hosts::one;
  const bool first_node = whole_job && launch.first_node && hosts == Hosts::several;
  config.advice = "check that it has started, and TUTTI_RENDEZVOUS";
  if (!config.settings.rendezvous.empty()) {
    const Endpoint place = parse_endpoint("TUTTI_RENDEZVOUS", config.settings.rendezvous);
    meet_at(config, {{place.host}, place.port}, launch.job, hosts != Hosts::several && is_loopback(place.host));
  } else if (whole_job && launch.store && hosts != Hosts::one) {
    invite(config, launch.store(config.deadline));
  } else if (launch.master && !managed_on_one_host && !(first_node && is_loopback(launch.master->host))) {
    meet_near(config, *launch.master, launch.job, hosts);
  } else if (hosts != Hosts::several) {
    static std::atomic<int> inits{0};
    meet_on_this_host(config, launch.job, text(short_digest(launch.local_job), "-", inits++));
  } else if (first_node) {
    meet_near(config, *launch.first_node, launch.job, hosts);
  } else {
    fail(TUTTI_ERR_SETTING, "the job spans hosts; set TUTTI_RENDEZVOUS to host:port of rank 0, or use tutti_init_mpi");
  }
}

JoinPlace JoinPlace::parse(const std::string& list) {
  JoinPlace place;
  for (const std::string_view item : split(list, ',')) {
    const Endpoint endpoint = parse_endpoint("TUTTI_RENDEZVOUS", std::string(item));
    if (place.port && endpoint.port != place.port)
      fail(TUTTI_ERR_SETTING, "TUTTI_RENDEZVOUS is \"", list, "\"; a job listens at the same port on all its hosts");
    place.hosts.push_back(endpoint.host);
    place.port = endpoint.port;
  }
  if (place.hosts.empty())
    fail(TUTTI_ERR_SETTING,
         "newcomers need a place to meet the job; set TUTTI_RENDEZVOUS to host:port of one of its hosts");
  return place;
}

bool JoinPlace::on_loopback() const { return hosts.size() == 1 && is_loopback(hosts[0]); }

// The key does not depend on the launcher's name for the job, which a newcomer does not share.
void choose_place(RendezvousConfig& config, const JoinPlace& place) {
  config.advice = "check that its ranks call tutti_grow, and that one of them is on that host";
  meet_at(config, place, "newcomers", place.on_loopback());
}

}  // namespace tutti::core
