// How a thread rounds, and whether it flushes subnormals. A reduction runs in a mode of its own, on whichever thread
// gets to it, and never traps.
#pragma once

#ifdef __SSE__
#include <fpu_control.h>
#include <xmmintrin.h>
#else
#include <cfenv>
#include <optional>
#endif

namespace tutti::core {

#ifdef __SSE__

// By default it rounds to nearest, and keeps subnormals.
class FloatMode {
 public:
  // The one that this thread has now.
  static FloatMode current() {
    FloatMode mode;
    mode.vector_ = _mm_getcsr() | kVectorTrapsOff;
    _FPU_GETCW(mode.x87_);
    mode.x87_ |= kX87TrapsOff;
    return mode;
  }
  // The one that the reducing thread has then.
  static FloatMode ambient() {
    FloatMode mode;
    mode.imposed_ = kVectorTrapsOff;
    return mode;
  }

  // While it lives, this thread's float and double arithmetic is in the mode.
  class Scope {
   public:
    explicit Scope(const FloatMode& mode) : saved_(_mm_getcsr()), changed_((saved_ ^ mode.vector_) & mode.imposed_) {
      if (changed_) [[unlikely]]
        _mm_setcsr(saved_ ^ changed_);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    [[gnu::always_inline]] ~Scope() {
      if (changed_) [[unlikely]]
        _mm_setcsr(saved_);
    }

   private:
    const unsigned saved_, changed_;
  };

  // The same for long double, which only a user's op computes in.
  class LongDoubleScope {
   public:
    explicit LongDoubleScope(const FloatMode& mode) {
      _FPU_GETCW(saved_);
      wanted_ = mode.imposed_ == kVectorTrapsOff ? saved_ : mode.x87_;
      if (wanted_ != saved_) _FPU_SETCW(wanted_);
    }
    LongDoubleScope(const LongDoubleScope&) = delete;
    LongDoubleScope& operator=(const LongDoubleScope&) = delete;
    ~LongDoubleScope() {
      if (wanted_ == saved_) return;
      if (~saved_ & kX87TrapsOff) asm volatile("fnclex");  // or what was masked would trap later
      _FPU_SETCW(saved_);
    }

   private:
    fpu_control_t saved_ = 0, wanted_ = 0;
  };

 private:
  static constexpr unsigned kVectorTrapsOff = 0x1f80, kVectorFlags = 0x3f;
  static constexpr fpu_control_t kX87TrapsOff = 0x3f;

  unsigned vector_ = kVectorTrapsOff, imposed_ = ~kVectorFlags;  // MXCSR, and the bits of it that count
  fpu_control_t x87_ = _FPU_DEFAULT;
};

#else

class FloatMode {
 public:
  static FloatMode current() {
    FloatMode mode;
    std::fenv_t saved;
    std::feholdexcept(&saved);
    std::fegetenv(&mode.captured_.emplace());
    std::fesetenv(&saved);
    return mode;
  }
  static FloatMode ambient() {
    FloatMode mode;
    mode.ambient_ = true;
    return mode;
  }

  class Scope {
   public:
    explicit Scope(const FloatMode& mode) {
      std::feholdexcept(&saved_);
      if (!mode.ambient_) std::fesetenv(mode.captured_ ? &*mode.captured_ : FE_DFL_ENV);
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { std::fesetenv(&saved_); }

   private:
    std::fenv_t saved_;
  };

  // Scope has done it.
  struct LongDoubleScope {
    explicit LongDoubleScope(const FloatMode& /*mode*/) {}
  };

 private:
  std::optional<std::fenv_t> captured_;
  bool ambient_ = false;
};

#endif

}  // namespace tutti::core
