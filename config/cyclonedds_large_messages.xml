<?xml version="1.0" encoding="UTF-8"?>
<!-- For scans and tensors. The publisher needs it too: see docs/nodes.md. -->
<CycloneDDS xmlns="https://cdds.io/config">
  <Domain Id="any">
    <General>
      <MaxMessageSize>65500B</MaxMessageSize>
      <FragmentSize>62000B</FragmentSize>
    </General>
    <Internal>
      <SocketReceiveBufferSize min="default" max="32MB"/>
      <Watermarks>
        <WhcHigh>16MB</WhcHigh>
      </Watermarks>
    </Internal>
  </Domain>
</CycloneDDS>
