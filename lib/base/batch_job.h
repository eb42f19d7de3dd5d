// The batch system's job that this process is part of.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>

namespace tutti::core {

// As Slurm, PBS, LSF, Flux or Grid Engine gives it; or "".
inline std::string batch_job_id() {
  for (const char* name : {"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "JOB_ID"})
    if (const char* id = std::getenv(name); id && *id) return id;
  return "";
}

// %j is the job's id, or with none the pid; %p is the pid, and %% is %.
inline std::string expand_file_name(std::string_view pattern) {
  const std::string pid = std::to_string(getpid());
  std::string name, job = batch_job_id();
  std::ranges::replace(job, '/', '_');
  for (size_t at = 0; at < pattern.size(); ++at) {
    const std::string_view pair = pattern.substr(at, 2);
    if (pair == "%j" || pair == "%p")
      name += pair == "%j" && !job.empty() ? job : pid;
    else
      name += pair[0];
    at += pair == "%j" || pair == "%p" || pair == "%%";
  }
  return name;
}

}  // namespace tutti::core
