<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>gantry</groupId>
  <artifactId>flink-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <!-- Google Cloud's modules would probe for credentials. -->
    <dependency>
      <groupId>org.apache.beam</groupId><artifactId>beam-runners-flink-1.20</artifactId><version>2.77.0</version>
      <exclusions>
        <exclusion><groupId>org.apache.beam</groupId><artifactId>beam-sdks-java-extensions-google-cloud-platform-core</artifactId></exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
