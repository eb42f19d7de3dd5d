# For rattler-build, in the unpacked tarball of make dist. See docs/deployment.md.
package:
  name: tutti
  version: 0.1.0

source:
  path: ../..
  use_gitignore: false

build:
  number: 0
  skip: not linux
  script:
    env:
      EXTRA_CXXFLAGS: ${{ env.get("EXTRA_CXXFLAGS", default="") }}
    content:
      - export HWLOC_CFLAGS="-I$PREFIX/include" HWLOC_LIBS=-lhwloc # its pkg-config file wants libxml2's
      - ./configure --prefix="$PREFIX" --disable-static CXXFLAGS="$CXXFLAGS $EXTRA_CXXFLAGS"
      - make -j"$CPU_COUNT" install
      - rm "$PREFIX"/lib/libtutti*.la

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - make
    - pkg-config
  host:
    - libboost-headers
    - libgcrypt-devel
    - libhwloc
    - libhwy
    - libiconv
    - libpmix
    - libsodium
    - rdma-core
    - zstd
  ignore_run_exports:
    from_package:
      - libpmix # it is loaded at run time, from the launcher's installation

tests:
  - script:
      - tutti-bench allreduce -n 2 -m 8 -i 2 --validate

about:
  summary: Collective communication over RDMA, shared memory and TCP, also for unmodified MPI programs
  license: Apache-2.0
  license_file: LICENSE
