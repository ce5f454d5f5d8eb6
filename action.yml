name: Verbena
description: Builds Verbena and puts `verbena` on the PATH, so that a job can run RDMA programs with no hardware.
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        CI='' ./dev build  # With CI set, a newer compiler's warning would be an error.
        cmake --install build/release --prefix "$RUNNER_TEMP/verbena" >/dev/null
        echo "$RUNNER_TEMP/verbena/bin" >>"$GITHUB_PATH"
