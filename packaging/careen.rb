class Careen < Formula
  desc "One binary for the whole life of a Kubernetes cluster"
  homepage "@HOMEPAGE@"
  version "@VERSION@"
  license "Apache-2.0"

  on_macos do
    on_arm do
      url "@RELEASE@/careen-darwin-arm64"
      sha256 "@careen-darwin-arm64@"
    end
    on_intel do
      url "@RELEASE@/careen-darwin-amd64"
      sha256 "@careen-darwin-amd64@"
    end
  end

  on_linux do
    on_arm do
      url "@RELEASE@/careen-linux-arm64"
      sha256 "@careen-linux-arm64@"
    end
    on_intel do
      url "@RELEASE@/careen-linux-amd64"
      sha256 "@careen-linux-amd64@"
    end
  end

  def install
    bin.install Dir["careen-*"].first => "careen"
    chmod 0755, bin/"careen"
    generate_completions_from_executable(bin/"careen", "completion")
  end

  test do
    assert_match "kind: Cluster", shell_output("#{bin}/careen spec")
  end
end
